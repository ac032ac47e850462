"""What a model's name alone says: its size, its active share and its format."""

import re

from phasetop.collectors.models.blueprint import Blueprint, Role, Weight
from phasetop.collectors.models.formats import FORMATS, Format, find_format
from phasetop.collectors.readings.model import Layer
from phasetop.collectors.readings.records import replace

_UNITS = {"m": 1e6, "b": 1e9, "t": 1e12}
_SIZE = re.compile(r"(?:(\d{1,3})x|([ae]))?(\d{1,4}(?:\.\d{1,3})?)([mbt])")
_EXPERT_COUNT = re.compile(r"(\d{1,4})e")
# Families whose names hide that they are mixtures of experts, so that the size in the name is no guide.
_HIDDEN_EXPERTS = re.compile(r"gpt-?oss|deepseek-?(v\d|coder-v2)|moe|mixtral|minimax|kimi|dbrx|grok|llama-?4")
# An Ollama tag gives only the total size, so it is taken as dense only in the families that have no experts.
_DENSE_FAMILIES = re.compile(
    r"(code)?llama-?[23]?\b|(code)?gemma-?[23]?\b|(code)?qwen-?2|phi|mistral|ministral|codestral|command|deepseek-coder\b"
    r"|llava|starcoder|smollm|olmo-?\d|falcon|vicuna|yi\b|tinyllama"
)
# In an NxM name each "expert" is a whole model, of which about this share is the MLP that is really repeated.
_MLP_SHARE = 0.8
_ASSUMED_EXPERTS = 128


def words(name: str) -> list[str]:
    """A name's parts in lower case, with a size such as 1.5b kept whole."""
    return re.findall(r"[a-z0-9]+(?:\.[0-9][a-z0-9]*)*", name[:300].lower().removesuffix(".gguf"))


def format_in_name(name: str) -> Format | None:
    parts = words(name)
    for length in (3, 2, 1):  # Q4_K_M before Q4_K before Q4
        for start in reversed(range(len(parts) - length + 1)):
            form = find_format("".join(parts[start : start + length]))
            if form and parts[start] not in ("half", "modelopt"):
                return FORMATS["MXFP4_MOE"] if form.label == "MXFP4" and "gguf" in name.lower() else form
    return None


def _counts_in(name: str) -> tuple[float | None, float | None]:
    """The total and the active parameters."""
    total = active = None
    for word in words(name):
        size = _SIZE.fullmatch(word)
        if size is None:
            continue
        count = float(size[3]) * _UNITS[size[4]]
        if size[2] == "a":
            active = count
        elif total is None and size[1]:
            total, active = (count * (1 + _MLP_SHARE * (copies - 1)) for copies in (int(size[1]), 2))
        elif total is None and count >= 10e6:  # a smaller figure is a context length, as in 1M
            total = count
            active = count if size[2] == "e" else active  # an effective count leaves out the lookup tables

    named_by_active_count = any(_EXPERT_COUNT.fullmatch(word) for word in words(name))
    return total, total if named_by_active_count and total else active


def from_name(name: str, parameters: float | None = None) -> Blueprint | None:
    """Weights only, at 16 bits. `parameters` is the true total, where the server gives it."""
    total, active = _counts_in(name)
    total = parameters or total
    if not total or (active is None and _may_hide_experts(name, is_counted=parameters is not None)):
        return None
    model = Blueprint(
        name=name,
        source="the name alone" if parameters is None else "the server's parameter count",
        weights=(Weight("body", Role.DENSE, 0, total, 2 * total),),
        layers=(Layer(),),
        rough=True,
        kv_known=False,
        precision_assumed=True,
        notes=(
            "rough: no layer sizes, so KV is left out; give --model a file",
            "the true weight bytes are usually 0.9 to 1.35 times these",
        ),
    )
    if active is None and parameters is None:
        return model.noting("taken as dense; for a mixture of experts, add its active size: -A3B")
    return _with_experts(model, total, active) if active and active < total * 0.9 else model


def _may_hide_experts(name: str, is_counted: bool) -> bool:
    is_unknown_tag = ":" in name and not is_counted and not _DENSE_FAMILIES.match(name.lower().rpartition("/")[2])
    return is_unknown_tag or bool(_HIDDEN_EXPERTS.search("-".join(words(name))))


def _with_experts(model: Blueprint, total: float, active: float) -> Blueprint:
    """Routed experts are about half of the active parameters in current models, which fixes k/E."""
    share = active / 2 / (total - active / 2)
    per_token = min(max(int(share * _ASSUMED_EXPERTS), 1), _ASSUMED_EXPERTS - 1)
    experts = max(_ASSUMED_EXPERTS, int(1 / share) + 1)
    routed = (total - active) / (1 - per_token / experts)
    weights = (
        Weight("body", Role.DENSE, 0, total - routed, 2 * (total - routed)),
        Weight("experts", Role.EXPERT, 0, routed, 2 * routed),
    )
    return replace(model, weights=weights, experts=experts, experts_per_token=per_token)
