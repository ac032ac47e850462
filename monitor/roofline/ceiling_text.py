"""The result of `phasetop ceiling`, as text for 80 columns and as JSON."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.roofline.ceiling import Ceiling, CeilingPoint
from phasetop.monitor.roofline.memory_fit import ROOMY_SHARE, Memory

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
        "devices": [device.name for device in layout.devices],
        "memory_bytes": ceiling.memory and ceiling.memory.total_bytes,
        "usable_memory_bytes": ceiling.memory and round(ceiling.memory.usable_bytes),
        "offload": _offload_json(ceiling),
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


def _offload_json(ceiling: Ceiling) -> dict[str, object] | None:
    if (part := ceiling.partly_in_ram) is None:
        return None
    return {
        "decode_tokens_per_s": part.tokens_per_s * ceiling.batch,
        "flags": part.split.flags,
        "layers_in_ram": part.split.offload.layers if part.split.flags else None,
        "expert_layers_in_ram": part.split.offload.expert_layers if part.split.flags else None,
        "ram_bytes": round(part.split.ram_bytes),
        "ram_bytes_per_s": part.ram.bytes_per_s,
        "ram_source": part.ram.source,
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


def side_by_side(ceilings: Sequence[Ceiling], ascii_only: bool = False) -> str:
    lines = [f"  {'device':<40}{'GB/s':>7}{'tok/s':>8}  memory"]
    for each in ceilings:
        part = each.partly_in_ram
        speed = numbers.number(part.tokens_per_s if part else each.asked.tokens_per_s)
        fit = "partly in RAM" if part else _fit(each.asked) or ("fits" if each.asked.fits else "size unknown")
        name = textwrap.shorten(_hardware(each).replace("NVIDIA GeForce ", ""), 39, placeholder="…")
        lines.append(f"  {name:<40}{numbers.gigabytes(each.layout.bytes_per_s):>7}{speed:>8}  {fit}")
    text = "\n".join(("Side by side, at most", "", *lines))
    return text.translate(_ASCII) if ascii_only else text


def _hardware(ceiling: Ceiling) -> str:
    counts = Counter(device.name for device in ceiling.layout.devices)
    return " + ".join(f"{count} × {name}" if count > 1 else name for name, count in counts.items())


def ceiling_text(ceiling: Ceiling, ascii_only: bool = False) -> str:
    by_context = [(_tokens(point.context_tokens), point) for point in ceiling.by_context]
    by_format = [(point.precision, point) for point in ceiling.by_format]
    sections = (
        textwrap.wrap(f"{ceiling.shape.name} on {_hardware(ceiling)}", WIDTH),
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
        yield "", f"expect {speeds}: healthy set-ups like this reach {low * 100:.0f}–{high:.0%}"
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
    if ceiling.memory is None:
        yield "memory", f"needs {needs}; whether it fits is unknown without --memory GIB"
        return
    yield "memory", f"{_fit(asked) or 'fits'}: {needs} in {_size(ceiling.memory)}"
    if asked.fits is None:
        why = "its sizes are rough" if ceiling.shape.kv_known or not asked.context_tokens else "its KV is not counted"
        yield "", f"{why}; give --model its GGUF file or config.json"
    if room := ceiling.context_room_tokens:
        each = " each" if ceiling.batch > 1 else ""
        if room == ceiling.shape.max_context_tokens:
            yield "", f"room for the model's full {room:,} tokens of context{each}"
        else:
            yield "", f"room for {room:,} tokens of context{each}, with {1 - ROOMY_SHARE:.0%} kept free"
    if asked.fits is False:
        yield from _ways_round(ceiling, ceiling.memory)


def _size(memory: Memory) -> str:
    total = f"{numbers.gibibytes(memory.total_bytes)} GiB"
    return (
        total if memory.allowed_bytes == memory.total_bytes else f"{numbers.gibibytes(memory.allowed_bytes)} of {total}"
    )


def _ways_round(ceiling: Ceiling, memory: Memory) -> Iterator[tuple[str, str]]:
    smaller = next((point for point in ceiling.by_format if point.fits and point.is_roomy), None)
    times, devices = ceiling.asked.stored_bytes / memory.roomy_bytes, ceiling.layout.devices
    if devices[0].memory_is_shared or len({device.name for device in devices}) > 1:
        more = f"it takes about {numbers.gibibytes(times * memory.total_bytes)} GiB"
    else:
        more = f"it takes {math.ceil(len(devices) * times):,} or more such devices"
    yield "", f"--quant {smaller.precision} would fit; as it is, {more}" if smaller else more
    if part := ceiling.partly_in_ram:
        speed = f"{'~' * ceiling.shape.rough}{numbers.number(part.tokens_per_s)} tok/s{' each' * (ceiling.batch > 1)}"
        yield "in RAM", f"at most {speed} with {numbers.gibibytes(part.split.ram_bytes)} GiB of it in RAM"
        if part.split.flags:
            context = f" -c {ceiling.asked.context_tokens * ceiling.batch}" if ceiling.asked.context_tokens else ""
            yield "", f"llama-server {part.split.flags}{context}"
        yield "", f"RAM at {numbers.gigabytes(part.ram.bytes_per_s)} GB/s: {part.ram.source}"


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
    if point.fits is None:
        return "may not fit" if point.has_memory else ""
    return "does not fit" if not point.fits else "" if point.is_roomy else "barely fits"


def _tokens(count: int) -> str:
    return f"{count // 1024:,}k" if count and count % 1024 == 0 else f"{count:,}"


def _parameters(count: float) -> str:
    return f"{count / 1e9:,.1f}B" if count >= 1e9 else f"{numbers.number(count / 1e6)}M"
