"""What goes into the live roofline, and what comes out of it."""

from msgspec import Struct


class Load(Struct, frozen=True):
    """The work that a server did over a window, summed over its replicas."""

    steps_per_s: float  # forward passes per wall second
    batch: float  # sequences in a mean step
    tokens_per_step: float  # tokens that a mean step emits for one sequence; above 1 under speculation
    verified_per_step: float  # tokens that a mean step processes for one sequence: 1 plus its drafts
    context_tokens: float | None  # tokens whose KV a mean step reads, over the whole batch
    decode_step_s: float | None  # the duration of a step that holds no prefill
    prefill_speed_tokens_per_s: float | None  # computed prompt tokens per second spent in prefill
    prompt_tokens: float | None  # computed tokens in a mean prompt
    cached_tokens: float | None  # cached tokens in a mean prompt
    replicas: int = 1
    engine_bytes_per_s: float | None = None  # the engine's own estimate of the bytes read, per GPU


class BandwidthView(Struct, frozen=True):
    """Memory traffic against its ceiling. Each None that the panel shows as a dash has its reason beside it."""

    bytes_per_s: float | None = None
    bytes_missing: str | None = None
    measured: bool = False  # `bytes_per_s` is a hardware counter, and `estimated_bytes_per_s` stands beside it
    estimated_bytes_per_s: float | None = None
    ceiling_bytes_per_s: float | None = None
    ceiling_source: str | None = None  # a few words
    ceiling_missing: str | None = None
    utilisation: float | None = None  # over wall time; never clamped
    decode_utilisation: float | None = None  # within decode time
    at_most: bool = False  # batched experts: the bytes are an upper bound
    weight_bytes: float | None = None  # read per step
    kv_bytes: float | None = None  # read per step; None where the context is unknown
    ceiling_tokens_per_s: float | None = None  # for each stream, at this batch and context
    compute_bound: bool = False  # at this batch the FLOPs, not the bytes, set `ceiling_tokens_per_s`
    healthy_band: tuple[float, float] | None = None  # shares of the ceiling
    lowest_published: float | None = None  # the band reaches further down than any run that it rests on
    prefill_flops_per_s: float | None = None
    prefill_utilisation: float | None = None
    suspect: str | None = None  # above 100%: which input is probably wrong, and how to correct it
    notes: tuple[str, ...] = ()  # assumptions, the most important first, each under 70 characters
