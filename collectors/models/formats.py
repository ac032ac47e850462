"""How many bits each way of storing weights and KV takes."""

import re

from msgspec import Struct

from phasetop.collectors.models.blueprint import Blueprint, Role
from phasetop.collectors.readings.records import replace

# ggml's tensor types: id, name, elements in a block, bytes in a block.
_GGML_TYPES = (
    (0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20), (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34), (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210), (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66), (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82), (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4), (27, "I64", 1, 8), (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56), (30, "BF16", 1, 2), (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36), (41, "Q1_0", 128, 18), (42, "Q2_0", 64, 18), (43, "F8_E4M3", 1, 1),
)  # fmt: skip
GGML_NAMES = {number: name for number, name, _, _ in _GGML_TYPES}
GGML_BITS = {name: 8 * size / elements for _, name, elements, size in _GGML_TYPES}


class Format(Struct, frozen=True):
    """Bits for each weight, scales included."""

    label: str
    body: float
    head: float = 16.0
    lookup: float = 16.0
    experts: float | None = None  # where they differ from the body
    gguf: bool = False

    def bits(self, role: Role) -> float:
        if role is Role.PRECISE:
            return 32.0 if self.gguf or self.body > 16 else 16.0
        return {Role.HEAD: self.head, Role.LOOKUP: self.lookup, Role.EXPERT: self.experts}.get(role) or self.body


def _mixture(label: str, file_bits: float, lookup: str, head: str = "Q6_K") -> Format:
    """A GGUF label names a mixture of types. Its body's bits follow from llama.cpp's figure for Llama 3.1 8B."""
    table_share = 0.0654  # of that model's parameters, in the embedding and again in the head
    body = (file_bits - table_share * (GGML_BITS[lookup] + GGML_BITS[head])) / (1 - 2 * table_share)
    return Format(label, body, GGML_BITS[head], GGML_BITS[lookup], gguf=True)


def _uniform(label: str, head: str = "Q6_K") -> Format:
    return Format(label, GGML_BITS[label], GGML_BITS[head], GGML_BITS[label], gguf=True)


def grouped_bits(bits: int, group_size: int = 128) -> float:
    """AWQ and GPTQ keep a 16-bit scale and a packed zero point for each group."""
    return bits + (16 + bits) / group_size if group_size > 0 else bits


_FORMATS = (
    Format("32-bit", 32, 32, 32),
    Format("16-bit", 16),
    Format("FP8", 8),
    Format("INT8", 8),
    Format("AWQ", grouped_bits(4)),
    Format("GPTQ", grouped_bits(4)),
    Format("INT4", grouped_bits(4)),
    Format("NF4", 4.5),
    Format("NVFP4", 4.5),
    Format("MXFP4", 4.25),
    Format("MXFP8", 8.25),
    *(Format(f"{bits}-bit", bits + 0.5, bits + 0.5, bits + 0.5) for bits in (2, 3, 4, 5, 6, 8)),  # as MLX stores them
    Format("MXFP4_MOE", 8.5, 8.5, 8.5, experts=4.25, gguf=True),
    _uniform("Q8_0", head="Q8_0"),
    *(_uniform(label) for label in ("Q6_K", "Q5_1", "Q5_0", "Q4_1", "Q4_0")),
    _mixture("Q5_K_M", 5.70, "Q5_K"),
    _mixture("Q5_K_S", 5.57, "Q5_K"),
    _mixture("Q4_K_M", 4.89, "Q4_K"),
    _mixture("Q4_K_S", 4.67, "Q4_K"),
    _mixture("IQ4_NL", 4.68, "IQ4_NL"),
    _mixture("IQ4_XS", 4.46, "IQ4_XS"),
    _mixture("Q3_K_L", 4.30, "Q3_K"),
    _mixture("Q3_K_M", 4.00, "Q3_K"),
    _mixture("Q3_K_S", 3.64, "Q3_K"),
    _mixture("IQ3_M", 3.76, "IQ3_S"),
    _mixture("IQ3_S", 3.66, "IQ3_S"),
    _mixture("IQ3_XS", 3.50, "IQ3_S"),
    _mixture("IQ3_XXS", 3.25, "IQ3_S", head="Q5_K"),
    _mixture("Q2_K", 3.16, "Q2_K"),
    _mixture("Q2_K_S", 2.97, "Q2_K"),
    _mixture("IQ2_M", 2.93, "IQ3_S", head="Q5_K"),
    _mixture("IQ2_S", 2.74, "IQ3_S", head="Q5_K"),
    _mixture("IQ2_XS", 2.59, "Q2_K", head="Q5_K"),
    _mixture("IQ2_XXS", 2.38, "Q2_K", head="Q5_K"),
    _mixture("IQ1_M", 2.15, "Q2_K", head="Q5_K"),
    _mixture("IQ1_S", 2.00, "Q2_K", head="Q5_K"),
)
_OTHER_SPELLINGS = {
    "32-bit": "f32 fp32 float32",
    "16-bit": "f16 fp16 bf16 float16 bfloat16 half",
    "FP8": "fp8_e4m3 fp8_e5m2 f8_e4m3 fbgemm_fp8 modelopt ptpc_fp8 w8a8_fp8",
    "INT8": "w8a8 w8a16 w8a8_int8 gptq_int8 experts_int8",
    "AWQ": "awq_marlin awq_int4 awq_4bit",
    "GPTQ": "gptq_marlin gptq_int4 gptq_4bit",
    "INT4": "w4a16 w4a8 w4a16_awq w4a8_awq int4_awq moe_wna16",
    "NF4": "bitsandbytes bnb bnb_4bit",
    "NVFP4": "fp4 modelopt_fp4 nvfp4a16 w4a16_nvfp4 nvfp4_awq",
    "Q8_0": "q8 q8_k_xl",
    "Q6_K": "q6 q6_k_l q6_k_xl",
    "Q5_K_M": "q5 q5_k q5_k_l q5_k_xl",
    "Q4_K_M": "q4 q4_k q4_k_l q4_k_xl",
    "Q3_K_M": "q3 q3_k q3_k_xl",
    "Q2_K": "q2 q2_k_l q2_k_xl",
}
FORMATS = {form.label: form for form in _FORMATS}


def _key(spelling: str) -> str:
    return re.sub(r"[^a-z0-9]", "", spelling.lower())


_BY_SPELLING = {
    _key(spelling): form
    for form in _FORMATS
    for spelling in (form.label, *_OTHER_SPELLINGS.get(form.label, "").split())
}

_KV_BITS = {
    **dict.fromkeys(("f32", "fp32", "float32"), 32.0),
    **dict.fromkeys(("f16", "fp16", "bf16", "float16", "bfloat16", "half", "16bit"), 16.0),
    **dict.fromkeys(("fp8", "fp8e4m3", "fp8e4m3fn", "fp8e5m2", "fp8inc", "fp8dsmla", "int8"), 8.0),
    **dict.fromkeys(("nvfp4", "fp4", "fp4e2m1", "q4"), 4.5),
    "q8": 8.5,
    "int4": 4.0,
    **{_key(name): GGML_BITS[name] for name in ("Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "IQ4_NL")},
}


def find_format(spelling: str) -> Format | None:
    return _BY_SPELLING.get(_key(spelling))


def kv_element_bytes(spelling: str) -> float | None:
    bits = _KV_BITS.get(_key(spelling))
    return bits / 8 if bits else None


def stored_as(model: Blueprint, form: Format) -> Blueprint:
    """The same model with its weights in another format."""
    has_experts = any(weight.role is Role.EXPERT for weight in model.weights)
    released_in_mxfp4 = has_experts and model.precision.startswith("MXFP4")
    if form.label == "MXFP4" and has_experts:
        # Both common MXFP4 recipes pack only the experts.
        form = FORMATS["MXFP4_MOE"] if model.gguf else Format("MXFP4", 16, experts=form.body)
    elif form.gguf and released_in_mxfp4:
        # GGUF files of such a model keep the experts as released, whatever their label.
        form = replace(form, experts=GGML_BITS["MXFP4"])
        model = model.noting("the experts stay in MXFP4, as in this model's GGUF files")
    weights = tuple(weight.at(form.bits(weight.role)) for weight in model.weights)
    return replace(model, weights=weights, precision=form.label, precision_assumed=False, gguf=model.gguf or form.gguf)


def scaled_to(model: Blueprint, size_bytes: float) -> Blueprint:
    """The same model in the GGUF format nearest to a known file size, stretched to match that size."""
    forms = [replace(FORMATS["16-bit"], gguf=True), *map(FORMATS.__getitem__, ("Q8_0", "Q6_K", "Q4_K_M", "Q2_K"))]
    nearest = min((stored_as(model, form) for form in forms), key=lambda other: abs(other.size_bytes - size_bytes))
    scale = size_bytes / nearest.size_bytes
    weights = tuple(replace(weight, size_bytes=weight.size_bytes * scale) for weight in nearest.weights)
    return replace(nearest, weights=weights, precision=f"{8 * size_bytes / model.parameters:.1f} bits", gguf=True)
