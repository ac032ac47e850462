"""Settle a model's weight and KV formats from its source, the server and the user."""

from phasetop.collectors.models.blueprint import Blueprint
from phasetop.collectors.models.error import ModelError
from phasetop.collectors.models.formats import FORMATS, Format, find_format, kv_element_bytes, scaled_to, stored_as
from phasetop.collectors.models.names import format_in_name
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.model import ModelHints, ModelShape
from phasetop.collectors.readings.records import replace

_UNSET = ("", "auto", "none")


def with_weight_format(model: Blueprint, hints: ModelHints) -> Blueprint:
    """The user's word comes first, then a file's own record, then the server's size and label, then the name."""
    spelling = (hints.quantisation or "").strip()
    form = find_format(spelling)
    if hints.quantisation_is_users and spelling.lower() not in _UNSET:
        if form is None:
            raise ModelError(
                f"Unknown --quant '{plain_text(spelling, 32)}'. "
                "Use a GGUF label such as Q4_K_M or Q8_0, or one of BF16, FP8, INT8, AWQ, GPTQ, NVFP4, MXFP4, NF4."
            )
        return _settled(model, form)
    if model.gguf and not model.precision_assumed:
        return model
    if hints.weight_bytes and 1 <= 8 * hints.weight_bytes / model.parameters <= 33 and same_size(model, hints):
        return scaled_to(model, hints.weight_bytes)
    if not model.precision_assumed:
        # An engine can quantise a 16-bit checkpoint as it loads, and otherwise only repeats the checkpoint's label.
        return _settled(model, form) if form and (model.precision == "16-bit" or form.gguf) else model
    return _by_label_or_name(model, form, hints)


def _by_label_or_name(model: Blueprint, form: Format | None, hints: ModelHints) -> Blueprint:
    """For a model whose source does not say how its weights are stored."""
    if form and form.label == "16-bit" and not hints.ollama_show:
        form = None  # the type of the activations, which says nothing about quantised weights
    if form := form or format_in_name(model.name):
        return _settled(model, form)
    if model.rough and model.kv_known:
        return model  # its source has already said what it assumed
    if ":" in model.name or "gguf" in model.name.lower() or hints.ollama_show:
        usual = FORMATS["MXFP4_MOE" if model.precision == "MXFP4" else "Q4_K_M"]
        model = replace(stored_as(model, usual), precision_assumed=True)
    return model.noting(f"weights assumed {model.precision}; --quant corrects that")


def same_size(model: Blueprint, hints: ModelHints) -> bool:
    """A server's count may include a second copy of a tied head, or draft layers."""
    return not hints.parameters or 0.75 < model.parameters / hints.parameters < 1.1


def _settled(model: Blueprint, form: Format) -> Blueprint:
    if form.label == model.precision and not model.rough:
        return replace(model, precision_assumed=False)
    if model.rough and model.kv_known:
        model = replace(model, notes=tuple(note for note in model.notes if "--quant" not in note))
    return stored_as(model, form)


def with_kv_type(shape: ModelShape, checkpoint_type: str | None, hints: ModelHints) -> ModelShape:
    key, value = (
        spelling if (spelling := (given or "").strip().lower()) not in _UNSET else checkpoint_type or "16-bit"
        for given in (hints.key_type, hints.value_type)
    )
    key_bytes, value_bytes = kv_element_bytes(key), kv_element_bytes(value)
    if key_bytes is None or value_bytes is None:
        unknown = plain_text(key if key_bytes is None else value, 20)
        if hints.kv_type_is_users:
            raise ModelError(
                f"Unknown --kv-type '{unknown}'. Use f16, f32, fp8, q8_0, q5_1, q5_0, q4_1, q4_0 or nvfp4."
            )
        return replace(shape, notes=(*shape.notes, f"KV type '{unknown}' is unknown: counted as 16-bit"))
    if shape.kv_known and not (hints.key_type or hints.value_type or checkpoint_type):
        shape = replace(shape, notes=(*shape.notes, "KV assumed 16-bit; --kv-type corrects that"))
    label = key if key == value else f"K {key}, V {value}"
    return replace(shape, kv_type=plain_text(label, 32), key_element_bytes=key_bytes, value_element_bytes=value_bytes)
