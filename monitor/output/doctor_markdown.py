"""`doctor`'s report to paste in public: it has no address, path or user name, and no text in it acts as markup."""

import re
from collections.abc import Iterator

from phasetop.collectors.readings.engine import ServerInfo
from phasetop.monitor.formats import numbers
from phasetop.monitor.output.doctor import Report, finding_parts, unchecked_groups, wait_text, watched_text
from phasetop.monitor.snapshot.phrases import describe_devices, model_name
from phasetop.monitor.snapshot.server import Snapshot

_ADDRESS = re.compile(r"\b[a-z][\w+.-]*://\S+|\bwww\.\S+|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?|\S+@[\w-]+\.\S+", re.IGNORECASE)
_PATH = re.compile(r"""(?<![^\s"'(=,])(?:[A-Za-z]:[\\/]|~[\w.-]*/|\.{1,2}/|\\\\|/(?=[^\s/]+/))\S+""")
# A forum turns @name into a mention, #12 into a link, and :word: into a picture.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#!$]|(?<=\w):(?=\w+:)")
_MENTION = re.compile(r"@(?=\w)")


def markdown_report(report: Report, version: str) -> str:
    return "\n".join(_lines(report, version))


def _literal(text: str) -> str:
    text = _PATH.sub("(a path)", _ADDRESS.sub("(an address)", text))
    return _MENTION.sub("@ ", _MARKUP.sub(r"\\\g<0>", text))


def _anonymous(message: str, snapshot: Snapshot) -> str:
    """A message about the server may call it by its host or by its name in the config."""
    authority = snapshot.target.partition("://")[2].partition("/")[0]
    message = _ADDRESS.sub("the server", message)
    for name in filter(None, (authority, snapshot.name, authority.rpartition(":")[0])):
        message = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", "the server", message)
    return _literal(message)


def _settings(info: ServerInfo) -> str:
    settings = {
        "context": info.context_limit,
        "slots": info.launch.slots,
        "threads": info.launch.threads,
        "GPU layers": info.launch.gpu_layers,
        "tensor parallel": info.launch.tensor_parallel,
        "KV type": info.launch.key_type,
    }
    return ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None)


def _facts(snapshot: Snapshot) -> dict[str, str | None]:
    info, shape, total, view = snapshot.info, snapshot.shape, snapshot.total, snapshot.bandwidth
    probe = snapshot.probe
    speed = total.stream_tokens_per_s or (probe.decode_tokens_per_s if probe else None)
    prefill = total.prefill_speed_tokens_per_s or (probe.prefill_tokens_per_s if probe else None)
    ttft_s = total.ttft.mean_s or (probe.ttft_s if probe else None)
    estimated = "~" * ("ttft_mean_s" in snapshot.estimated)
    return {
        "Engine": " ".join(filter(None, (info.title, info.version))) if info else None,
        "Model": model_name(info.model) if info and info.model else None,
        "Weights": f"{numbers.count(shape.parameters).replace('G', 'B')} parameters, {shape.precision}"
        + " (assumed)" * shape.precision_assumed
        if shape
        else None,
        "Hardware": describe_devices(snapshot.hardware.serving),
        "Settings": _settings(info) if info else None,
        "Decode": f"{numbers.number(speed)} tok/s for each stream" if speed else None,
        "Ceiling": f"~{numbers.number(view.ceiling_tokens_per_s)} tok/s" if view.ceiling_tokens_per_s else None,
        "Prefill": f"~{numbers.number(prefill)} tok/s while it reads" if prefill else None,
        "First token": estimated + numbers.duration(ttft_s) if ttft_s else None,
        "Cache hits": None if total.cache_hit_rate is None else numbers.percent(total.cache_hit_rate),
        "A request's time": wait_text(snapshot.diagnosis),
    }


def _lines(report: Report, version: str) -> Iterator[str]:
    snapshot, diagnosis = report.snapshot, report.snapshot.diagnosis
    verdict = diagnosis.verdict
    yield f"### {_anonymous(verdict, snapshot) if verdict == snapshot.message else _literal(verdict)}"
    yield from ("", f"From phasetop {_literal(version)} doctor. {watched_text(report)}", "", "| | |", "|---|---|")
    yield from (f"| {name} | {_literal(value)} |" for name, value in _facts(snapshot).items() if value)
    for finding in diagnosis.findings:
        yield from ("", f"**{finding.severity.capitalize()}: {_literal(finding.summary)}** (`{finding.id}`)", "")
        yield from (f"- {_literal(line)}" for line in finding.evidence)
        yield from (f"- {label}: {_literal(text)}" for label, text in finding_parts(finding, diagnosis))
    if diagnosis.ruled_out:
        yield from ("", f"Ruled out: {', '.join(diagnosis.ruled_out)}.")
    if diagnosis.unchecked:
        yield from ("", "Not checked:", "")
        yield from (f"- {_literal(line)}" for line in unchecked_groups(diagnosis))
    for note in report.notes:
        yield from ("", f"Note: {_anonymous(note, snapshot)}")
