"""What every source reduces a model to, before precision and KV type are settled."""

from enum import Enum, auto

from msgspec import Struct

from phasetop.collectors.models.error import ModelError
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.model import Attention, Layer, ModelShape
from phasetop.collectors.readings.records import replace

MAX_PARAMETERS = 1e14


class Role(Enum):
    LOOKUP = auto()  # an embedding table, of which a step reads one row
    HEAD = auto()
    DENSE = auto()
    EXPERT = auto()
    PRECISE = auto()  # routers, norms, biases and convolutions: always read, and left alone by quantisers


class Weight(Struct, frozen=True):
    name: str
    role: Role
    layer: int  # weights outside the layers that every step reads are counted with the first
    parameters: float
    size_bytes: float

    def at(self, bits: float) -> "Weight":
        return replace(self, size_bytes=self.parameters * bits / 8)


class Blueprint(Struct, frozen=True):
    name: str
    source: str
    weights: tuple[Weight, ...]
    layers: tuple[Layer, ...]  # attention and state; their bytes come from `weights`
    experts: int = 0
    experts_per_token: int = 0
    precision: str = "16-bit"
    precision_assumed: bool = False
    gguf: bool = False
    rough: bool = False
    kv_known: bool = True
    kv_type: str | None = None  # what the checkpoint asks for
    state_element_bytes: float = 4.0
    max_context_tokens: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def parameters(self) -> float:
        return sum(weight.parameters for weight in self.weights)

    @property
    def size_bytes(self) -> float:
        return sum(weight.size_bytes for weight in self.weights)

    def noting(self, note: str) -> "Blueprint":
        return replace(self, notes=(*self.notes, note))


def grouped_attention(heads: int, kv_heads: int, key_size: int, value_size: int) -> Attention:
    """Sharing KV heads saves bytes but no arithmetic, which follows the query heads."""
    flops = 2 * heads * (key_size + value_size)
    return Attention(kv_heads, kv_heads * key_size, kv_heads * value_size, flops, flops)


def latent_attention(heads: int, rank: int, rope_size: int, key_size: int, value_size: int) -> Attention:
    """Prefill expands the latent into heads; decode works on the latent itself."""
    return Attention(1, rank + rope_size, 0, 2 * heads * (key_size + value_size), 2 * heads * (2 * rank + rope_size))


def to_shape(model: Blueprint) -> ModelShape:
    size_bytes = dict.fromkeys(Role, 0.0)
    parameters = dict.fromkeys(Role, 0.0)
    dense, experts = [0.0] * len(model.layers), [0.0] * len(model.layers)
    for weight in model.weights:
        size_bytes[weight.role] += weight.size_bytes
        parameters[weight.role] += weight.parameters
        if weight.role is Role.EXPERT:
            experts[weight.layer] += weight.size_bytes
        elif weight.role in (Role.DENSE, Role.PRECISE):
            dense[weight.layer] += weight.size_bytes

    name = plain_text(model.name, 80)
    if not (sum(dense) > 0 and model.parameters <= MAX_PARAMETERS and model.size_bytes <= 4 * MAX_PARAMETERS):
        raise ModelError(f"The sizes given for {name} are impossible. Give an intact file with --model.")
    routed = parameters[Role.EXPERT] > 0
    if routed and not 0 < model.experts_per_token <= model.experts:
        raise ModelError(
            f"{name} claims {model.experts_per_token} of {model.experts} experts for each token. "
            "Give an intact file with --model."
        )
    active_experts = parameters[Role.EXPERT] * model.experts_per_token / model.experts if routed else 0.0
    return ModelShape(
        name=name,
        source=model.source,
        rough=model.rough,
        layers=tuple(
            replace(layer, dense_bytes=dense[index], expert_bytes=experts[index])
            for index, layer in enumerate(model.layers)
        ),
        parameters=model.parameters,
        active_parameters=parameters[Role.DENSE] + parameters[Role.PRECISE] + active_experts,
        head_parameters=parameters[Role.HEAD],
        head_bytes=size_bytes[Role.HEAD],
        lookup_bytes=size_bytes[Role.LOOKUP],
        experts=model.experts if routed else 0,
        experts_per_token=model.experts_per_token if routed else 0,
        precision=plain_text(model.precision, 24),
        precision_assumed=model.precision_assumed,
        gguf=model.gguf,
        kv_known=model.kv_known,
        state_element_bytes=model.state_element_bytes,
        max_context_tokens=model.max_context_tokens,
        notes=tuple(plain_text(note, 69) for note in model.notes),
    )
