"""The result of `phasetop ceiling`, as text for 80 columns and as JSON."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.roofline.ceiling import USABLE_MEMORY_SHARE, Ceiling, CeilingPoint

WIDTH = 79
LABEL_WIDTH = 9
BAR_CELLS = 20
_ASCII = str.maketrans({"█": "#", "·": "|", "–": "-", "×": "x", "›": ">", "…": "~"})


def ceiling_json(ceiling: Ceiling) -> dict[str, object]:
    shape, layout, asked = ceiling.shape, ceiling.layout, ceiling.asked
    return {
        "schema": 1,
        "model": shape.name,
        "model_source": shape.source,
        "rough": shape.rough,
        "parameters": round(shape.parameters),
        "active_parameters": round(shape.active_parameters + shape.head_parameters),
        "kv_type": shape.kv_type,
        "device": layout.devices[0].name,
        "device_count": len(layout.devices),
        "ceiling_bytes_per_s": layout.bytes_per_s,
        "ceiling_source": layout.source,
        "peak_flops_per_s": layout.flops_per_s,
        "memory_bytes": ceiling.memory_bytes,
        "batch": ceiling.batch,
        **_point_json(asked, ceiling.batch),
        "context_room_tokens": ceiling.context_room_tokens,
        "healthy_band": list(ceiling.healthy_band) if ceiling.healthy_band else None,
        "prompt_tokens": ceiling.prompt_tokens,
        "prefill_flops": ceiling.prefill_flops,
        "prefill_tokens_per_s": ceiling.prompt_tokens / ceiling.prefill_s if ceiling.prefill_s else None,
        "by_context": [_point_json(point, ceiling.batch) for point in ceiling.by_context],
        "by_format": [_point_json(point, ceiling.batch) for point in ceiling.by_format],
        "notes": list(ceiling.notes),
    }


def _point_json(point: CeilingPoint, batch: int) -> dict[str, object]:
    return {
        "precision": point.precision,
        "context_tokens": point.context_tokens,
        "step_bytes": round(point.step_bytes),
        "weight_bytes": round(point.weight_bytes),
        "kv_bytes": None if point.kv_bytes is None else round(point.kv_bytes),
        "decode_tokens_per_s": point.memory_tokens_per_s * batch,
        "stream_tokens_per_s": point.tokens_per_s,
        "compute_bound": point.compute_bound,
        "stored_weight_bytes": round(point.stored_weight_bytes),
        "stored_kv_bytes": None if point.stored_kv_bytes is None else round(point.stored_kv_bytes),
        "fits": point.fits,
    }


def ceiling_text(ceiling: Ceiling, ascii_only: bool = False) -> str:
    devices = ceiling.layout.devices
    same = len({device.name for device in devices}) == 1
    hardware = f"{len(devices)} × {devices[0].name}" if same else " + ".join(device.name for device in devices)
    by_context = [(_tokens(point.context_tokens), point) for point in ceiling.by_context]
    by_format = [(point.precision, point) for point in ceiling.by_format]
    sections = (
        textwrap.wrap(f"{ceiling.shape.name} on {hardware.removeprefix('1 × ')}", WIDTH),
        _labelled(_verdict(ceiling)),
        _labelled(_inputs(ceiling)),
        _table("context", by_context, ceiling),
        _table("format", by_format, ceiling),
        _labelled(("note", note) for note in ceiling.notes),
    )
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    return text.translate(_ASCII) if ascii_only else text


def _verdict(ceiling: Ceiling) -> Iterator[tuple[str, str]]:
    asked, about = ceiling.asked, "~" if ceiling.shape.rough else ""
    speed = f"at most {about}{numbers.number(asked.tokens_per_s)} tok/s{' each' if ceiling.batch > 1 else ''}"
    context = f"at {asked.context_tokens:,} tokens of context" if asked.context_tokens else "with an empty context"
    context = context if ceiling.shape.kv_known else "at short context"
    yield "decode", f"{speed} {context}{', if it fitted' if asked.fits is False else ''}"
    if ceiling.batch > 1:
        yield "", f"{numbers.number(asked.tokens_per_s * ceiling.batch)} tok/s over all {ceiling.batch:,} streams"
    if asked.compute_bound:
        yield "", f"compute sets this; memory alone would allow {numbers.number(asked.memory_tokens_per_s)} each"
    if ceiling.healthy_band and asked.fits is not False:
        low, high = ceiling.healthy_band
        speeds = "–".join(numbers.number(asked.tokens_per_s * share) for share in (low, high))
        yield "", f"expect {speeds}: published runs on such hardware reach {low * 100:.0f}–{high:.0%}"
    if ceiling.prefill_s:
        rate, time = numbers.number(ceiling.prompt_tokens / ceiling.prefill_s), numbers.duration(ceiling.prefill_s)
        yield "prefill", f"at most {about}{rate} tok/s: {time} for a prompt of {ceiling.prompt_tokens:,} tokens"
    else:
        yield "prefill", f"{numbers.DASH} the device's peak compute is unknown"
    yield from _memory(ceiling)


def _memory(ceiling: Ceiling) -> Iterator[tuple[str, str]]:
    asked = ceiling.asked
    needs = f"{numbers.gibibytes(asked.stored_weight_bytes)} GiB weights"
    if asked.stored_kv_bytes and asked.context_tokens:
        needs += f" + {numbers.gibibytes(asked.stored_kv_bytes)} GiB KV"
    if ceiling.memory_bytes is None:
        yield "memory", f"needs {needs}; the device's size is unknown"
        return
    yield "memory", f"{_fit(asked) or 'fits'}: {needs} in {numbers.gibibytes(ceiling.memory_bytes)} GiB"
    if room := ceiling.context_room_tokens:
        each = " each" if ceiling.batch > 1 else ""
        if room == ceiling.shape.max_context_tokens:
            yield "", f"room for the model's full {room:,} tokens of context{each}"
        else:
            yield "", f"room for {room:,} tokens of context{each}, with {1 - USABLE_MEMORY_SHARE:.0%} kept free"
    if not asked.fits:
        smaller = next((point for point in ceiling.by_format if not _fit(point)), None)
        needed = math.ceil(len(ceiling.layout.devices) * (asked.memory_share or 0.0) / USABLE_MEMORY_SHARE)
        more = f"it takes {needed:,} or more such devices"
        yield "", f"--quant {smaller.precision} would fit; as it is, {more}" if smaller else more


def _inputs(ceiling: Ceiling) -> Iterator[tuple[str, str]]:
    shape, layout, asked = ceiling.shape, ceiling.layout, ceiling.asked
    size = f"{_parameters(shape.parameters)} parameters"
    if shape.experts:
        size += f", {_parameters(shape.active_parameters + shape.head_parameters)} active"
    yield "model", f"{size} · {shape.precision} · from {shape.source}"
    compute = f" · {numbers.number(layout.flops_per_s / 1e12)} TFLOP/s" if layout.flops_per_s else ""
    yield "device", f"{numbers.gigabytes(layout.bytes_per_s)} GB/s{compute} · {layout.source}"
    kv = f" + {numbers.size(asked.kv_bytes)} KV ({shape.kv_type})" if asked.kv_bytes else ""
    if asked.kv_bytes and not asked.context_tokens:
        kv = f" + {numbers.size(asked.kv_bytes)} recurrent state"
    yield "a step", f"reads {numbers.size(asked.weight_bytes)} weights{kv}"


def _labelled(rows: Iterable[tuple[str, str]]) -> list[str]:
    lines = []
    for label, text in rows:
        first = f"  {label:<{LABEL_WIDTH}}"
        lines += textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=" " * len(first))
    return lines


def _table(title: str, rows: Sequence[tuple[str, CeilingPoint]], ceiling: Ceiling) -> list[str]:
    if len(rows) < 2:
        return []
    fastest = max(point.tokens_per_s for _, point in rows)
    lines = [f"  {title:<11}{'a step':>11}{'memory':>13}{'tok/s':>8}"]
    for name, point in rows:
        bar = "█" * max(round(BAR_CELLS * point.tokens_per_s / fastest), 1)
        lines.append(
            f"{'›' if point == ceiling.asked else ' '} {name[:11]:<11} {numbers.size(point.step_bytes):>10}"
            f" {numbers.gibibytes(point.stored_bytes):>8} GiB {numbers.number(point.tokens_per_s):>7}"
            f" {bar:<{BAR_CELLS}} {_fit(point)}".rstrip()
        )
    return lines


def _fit(point: CeilingPoint) -> str:
    """Empty where it fits with room to spare, or where the memory is unknown."""
    share = point.memory_share or 0.0
    return "does not fit" if share > 1 else "barely fits" if share > USABLE_MEMORY_SHARE else ""


def _tokens(count: int) -> str:
    return f"{count // 1024:,}k" if count and count % 1024 == 0 else f"{count:,}"


def _parameters(count: float) -> str:
    return f"{count / 1e9:,.1f}B" if count >= 1e9 else f"{numbers.number(count / 1e6)}M"
