"""A model from Ollama's /api/show reply, which repeats the GGUF header without the sizes."""

import math
from collections.abc import Mapping

from phasetop.collectors.models.blueprint import MAX_PARAMETERS, Blueprint
from phasetop.collectors.models.fields import MAX_SIZE, Fields
from phasetop.collectors.models.formats import GGML_BITS
from phasetop.collectors.models.gguf_header import MAX_RANK, MAX_TENSORS, Header, Tensor
from phasetop.collectors.models.gguf_model import from_header
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.records import replace

ORIGIN = "Ollama's description of the model"


def read_show(reply: Mapping[str, object], name: str) -> Blueprint:
    show = Fields(reply, ORIGIN)
    listed = show.items("tensors")
    if len(listed) > MAX_TENSORS:
        raise show.error(f"lists over {MAX_TENSORS:,} tensors")
    tensors = tuple(_tensor(entry, show) for entry in listed)
    return from_header(Header(dict(show.section("model_info").values), tensors), name, "Ollama", ORIGIN)


def with_details(hints: ModelHints, reply: Mapping[str, object]) -> ModelHints:
    """Add the reply's summary, which is all there is to go on where an older Ollama lists no tensors."""
    show = Fields(reply, ORIGIN)
    info = show.section("model_info")
    count = info.values.get("general.parameter_count")
    # Without tensors, a mixture of experts cannot be sized from its total.
    dense = not info.values.get(f"{info.text('general.architecture')}.expert_count")
    parameters = count if dense and isinstance(count, int) and 0 < count < MAX_PARAMETERS else None
    return replace(
        hints,
        parameters=hints.parameters or parameters,
        quantisation=hints.quantisation or show.section("details").text("quantization_level") or None,
    )


def _tensor(entry: object, show: Fields) -> Tensor:
    fields = Fields(entry if isinstance(entry, Mapping) else {}, ORIGIN)
    listed = fields.items("shape")
    dimensions = tuple(size for size in listed[:MAX_RANK] if isinstance(size, int) and 0 <= size <= MAX_SIZE)
    if len(dimensions) != len(listed):
        raise show.error("lists a tensor of impossible shape")
    type_name = fields.text("type").upper()
    if type_name not in GGML_BITS:
        raise show.error(f"lists a tensor of unknown type '{plain_text(type_name, 16)}'")
    return Tensor(fields.text("name")[:200], dimensions, type_name, math.prod(dimensions) * GGML_BITS[type_name] / 8)
