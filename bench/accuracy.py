"""Replays every capture, and sets the totals against the truth in docs/evidence/accuracy.md. Run `make accuracy`."""

from collections.abc import Iterator
from statistics import median

from bench import captures
from bench.docs import replace_section
from bench.truth import truth_of
from phasetop.monitor.roofline.live import mean_bytes_per_s

_SHARE = "Prefill share"
_ENGINES = {"vllm": "vLLM", "llamacpp": "llama.cpp", "sglang": "SGLang"}


def worst_errors(name: str) -> dict[str, float | None]:
    """For each figure, the largest error at any phase of the polls."""
    phases = [errors(name, phase_s) for phase_s in captures.PHASES_S]
    known = {figure: [each[figure] for each in phases if each[figure] is not None] for figure in phases[0]}
    return {figure: max(found, key=abs, default=None) for figure, found in known.items()}


def errors(name: str, phase_s: float) -> dict[str, float | None]:
    """Relative, but for the prefill share: its distance from the true span. None where one side is unknown."""
    truth, last = truth_of(captures.load(name).truth), captures.play(name, offset_s=phase_s)[-1]
    total, bytes_per_s = last.total, mean_bytes_per_s(last)
    pairs = {
        "Output tokens": (total.generated_tokens, truth.generated_tokens),
        "Prompt tokens": (total.prompt_tokens_computed, truth.computed_tokens),
        "Cached tokens": (total.prompt_tokens_cached, truth.cached_tokens),
        "TTFT": (total.ttft.mean_s, truth.ttft_s),
        "ITL": (total.itl.mean_s, truth.itl_s),
        "Steps": (total.steps, truth.steps),
        "Bytes read": (bytes_per_s and bytes_per_s * total.span_s, truth.read_bytes),
    }
    found = {figure: _relative(ours, true) for figure, (ours, true) in pairs.items()}
    if truth.prefill_share is None or total.prefill_share is None:
        return found | {_SHARE: None}
    low, high = truth.prefill_share
    return found | {_SHARE: total.prefill_share - min(max(total.prefill_share, low), high)}


def _relative(ours: float | None, true: float | None) -> float | None:
    return None if ours is None or true is None else (ours - true) / (true or 1)


def _shown(figure: str, error: float | None, sign: str = "+") -> str:
    if error is None:
        return "–"
    if abs(error) < 0.0005:
        return "0"
    return f"{100 * error:{sign}.1f}" + (" points" if figure == _SHARE else "%")


def section() -> Iterator[str]:
    results = {name: worst_errors(name) for engine in _ENGINES for name in captures.names(engine)}
    clean = {name for name in results if truth_of(captures.load(name).truth).clean}
    figures = list(next(iter(results.values())))
    yield from ("| Engine | Figure | Captures | Median error | Worst error | In |", "|---|---|--:|--:|--:|---|")
    for engine, title in _ENGINES.items():
        for figure in figures:
            own = {name: results[name][figure] for name in captures.names(engine) if name in clean}
            if known := {name: error for name, error in own.items() if error is not None}:
                worst = max(known, key=lambda name: abs(known[name]))
                usual, most = _shown(figure, median(map(abs, known.values())), ""), _shown(figure, known[worst])
                where = "" if most == "0" else worst.partition("/")[2]
                yield f"| {title} | {figure} | {len(known)} | {usual} | {most} | {where} |"
    yield from ("", "<details><summary>Each capture</summary>", "")
    yield from (f"| Capture | {' | '.join(figures)} |", "|---" + "|--:" * len(figures) + "|")
    for name, each in results.items():
        yield f"| {name}{' †' * (name not in clean)} | {' | '.join(_shown(*pair) for pair in each.items())} |"
    yield from (
        "",
        "† A request was killed, failed or was cancelled, so it is left out of the first table.",
        "",
        "</details>",
    )


if __name__ == "__main__":
    lines = list(section())
    print("\n".join(lines))
    replace_section("evidence/accuracy.md", "captures", lines)
