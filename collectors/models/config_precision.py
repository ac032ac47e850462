"""The precision of each matrix, from a checkpoint's `quantization_config`."""

from collections.abc import Callable, Mapping

from phasetop.collectors.models.blueprint import Blueprint, Role, Weight
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.formats import find_format, grouped_bits
from phasetop.collectors.models.module_list import ModuleList, bare_name, enclosing_names
from phasetop.collectors.readings.records import replace

MAX_GROUPS = 16
BitsOf = Callable[[Weight], float | None]  # None leaves a matrix at 16 bits

_IGNORE_KEYS = (
    "modules_to_not_convert",
    "ignore",
    "exclude_modules",
    "ignored_layers",
    "llm_int8_skip_modules",
    "exclude",
)


def with_checkpoint_precision(model: Blueprint, config: Fields, text: Fields, side_file: Fields | None) -> Blueprint:
    inline = config.section("quantization_config", "compression_config", "quantization")
    inline = inline if inline.values else text.section("quantization_config")
    beside = side_file.section("quantization").values if side_file else {}
    scheme = Fields({**beside, **inline.section("quantization").values, **inline.values}, config.origin)
    model = _by_scheme(model, scheme) if scheme.values else model
    expert_type = scheme.text("expert_dtype") or text.text("expert_dtype") or config.text("expert_dtype")
    if not expert_type or not model.experts:
        return model
    if not (form := find_format("MXFP4" if expert_type.lower() == "fp4" else expert_type)):
        return replace(model.noting(f"the experts' type '{expert_type[:20]}' is unknown: sizes are rough"), rough=True)
    weights = tuple(each.at(form.body) if each.role is Role.EXPERT else each for each in model.weights)
    labels = dict.fromkeys((model.precision, "FP4" if form.label == "MXFP4" else form.label))
    return replace(model, weights=weights, precision=" + ".join(labels))


def _by_scheme(model: Blueprint, scheme: Fields) -> Blueprint:
    model = replace(model, kv_type=_kv_type(scheme))

    label, bits_of = _rule(scheme)
    if label is None:
        return model
    if bits_of is None:
        note = f"unknown quantisation '{label[:20]}' counted as 16-bit: give --quant"
        return replace(model.noting(note), rough=True, precision_assumed=True)
    ignored = ModuleList((entry for key in _IGNORE_KEYS for entry in scheme.items(key)), scheme)
    skipped = ModuleList((f"re:{key[2:]}" for key in scheme.section("dynamic").values if key[:2] == "-:"), scheme)
    weights = []
    for weight in model.weights:
        bits = None if weight.role is Role.PRECISE else bits_of(weight)
        weights.append(
            weight.at(bits) if bits and weight.name not in ignored and weight.name not in skipped else weight
        )
    return replace(model, weights=tuple(weights), precision=label)


def _kv_type(scheme: Fields) -> str | None:
    cache = scheme.section("kv_cache_scheme")
    by_bits = {8: "fp8", 4: "nvfp4"}.get(cache.size("num_bits"))
    return scheme.text("kv_cache_quant_algo", "kv_cache_scheme").lower() or by_bits


def _rule(scheme: Fields) -> tuple[str | None, BitsOf | None]:
    """The scheme's label and its bits for each matrix. No label: the weights are untouched. No rule: unknown."""
    method = scheme.text("quant_method").lower()
    if scheme.section("quantized_layers").values:
        return _listed_layers(scheme.section("quantized_layers"))
    if scheme.section("config_groups").values:
        return _config_groups(scheme.section("config_groups"))
    if method == "mxfp4":
        return "MXFP4", lambda weight: 4.25 if weight.role is Role.EXPERT else None
    if method == "bitsandbytes" or scheme.flag("load_in_4bit", "load_in_8bit"):
        if scheme.flag("load_in_8bit"):
            return "INT8", _body(8)
        return "NF4", _body(4.127 if scheme.flag("bnb_4bit_use_double_quant") else 4.5)
    if isinstance(bits := scheme.values.get("bits"), float) and 1 <= bits <= 16:  # EXL2 and EXL3 state an average
        return f"{bits:g} bits", _body(bits, scheme.size("head_bits"))
    if bits := scheme.size("bits", "w_bit"):
        if not method:
            return f"{bits}-bit", _mlx(scheme)
        each = grouped_bits(bits, _group_size(scheme, 128))
        label = method.upper() if bits == 4 else f"{method.upper()} {bits}-bit"
        return label, _body(each, each if scheme.flag("lm_head") else None)
    return _by_name(scheme, scheme.text("quant_algo") or method)


def _by_name(scheme: Fields, spelling: str) -> tuple[str | None, BitsOf | None]:
    if not spelling or (
        scheme.has("kv_cache_quant_algo", "kv_cache_scheme") and spelling in ("modelopt", "compressed-tensors")
    ):
        return None, None
    form = find_format(spelling) or find_format(spelling.split("_")[0])
    return (form.label, _body(form.body)) if form else (spelling, None)


def _body(bits: float, head_bits: float | None = None) -> BitsOf:
    by_role = {Role.DENSE: bits, Role.EXPERT: bits, Role.HEAD: head_bits}
    return lambda weight: by_role.get(weight.role)


def _group_size(scheme: Fields, default: int) -> int:
    """0 stands for one scale for each row, which a config writes as -1."""
    return 0 if scheme.values.get("group_size") == -1 else scheme.size("group_size", "q_group_size") or default


def _mlx(scheme: Fields) -> BitsOf:
    """MLX packs the embedding and the head too, and lists exceptions beside the default."""
    exceptions = {bare_name(name): own for name, own in scheme.values.items() if isinstance(own, Mapping)}

    def bits_of(weight: Weight) -> float:
        own = Fields(exceptions[weight.name], scheme.origin) if weight.name in exceptions else scheme
        scale_bits = 8 if own.text("mode") in ("mxfp4", "mxfp8", "nvfp4") else 32
        return (own.size("bits") or scheme.size("bits")) + scale_bits / (own.size("group_size") or 64)

    return bits_of


def _listed_layers(listed: Fields) -> tuple[str, BitsOf]:
    algorithms = {bare_name(name): listed.section(name).text("quant_algo") for name in listed.values}
    forms = {
        spelling: find_format(spelling) or find_format(spelling.split("_")[0]) for spelling in set(algorithms.values())
    }

    def bits_of(weight: Weight) -> float | None:
        form = next((forms[algorithms[name]] for name in enclosing_names(weight.name) if name in algorithms), None)
        return form.body if form else None

    return " + ".join(sorted({form.label for form in forms.values() if form})) or "16-bit", bits_of


def _config_groups(groups: Fields) -> tuple[str | None, BitsOf]:
    if len(groups.values) > MAX_GROUPS:
        raise groups.error(f"has over {MAX_GROUPS} quantisation groups")
    named: list[tuple[ModuleList, float]] = []
    for_all_linear: BitsOf = _body(0)
    labels = set()
    for key in groups.values:
        group = groups.section(key)
        weights, targets = group.section("weights"), group.items("targets")
        if not (width := weights.size("num_bits")):
            continue
        size, floating = _group_size(weights, 0), weights.text("type") == "float"
        zero_point_bits = width if weights.values.get("symmetric") is False else 0
        bits = width + ((8 if floating else 16) + zero_point_bits) / size if size else width
        labels.add("NVFP4" if floating and (width, size) == (4, 16) else f"{'FP' if floating else 'INT'}{width}")
        named.append((ModuleList(targets, group), bits))
        if "Linear" in targets or not targets:
            for_all_linear = _body(bits)

    def bits_of(weight: Weight) -> float | None:
        return next((bits for modules, bits in named if weight.name in modules), None) or for_all_linear(weight)

    return " + ".join(sorted(labels)) or None, bits_of
