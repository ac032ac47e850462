"""One look at an inference server, in the same terms whatever its engine. What it does not expose is None."""

from typing import Literal

from msgspec import Struct

from phasetop.collectors.readings.process import Launch, ServerProcess

Status = Literal["ok", "loading", "sleeping", "stale", "down", "unauthorized", "no_metrics"]
# Why requests wait although a slot is free:
#   kv_reserved  the free KV is promised to the running requests, for the output that their `max_tokens` allows
#   lora         the batch already holds as many LoRA adapters as it may
#   deferred     the engine put them off for a cause that it does not name, such as a KV transfer or a grammar
WaitReason = Literal["kv_reserved", "lora", "deferred"]


class Histogram(Struct, frozen=True):
    """Observations since the server started. With no edges, only their mean is known."""

    sum: float
    count: float
    edges: tuple[float, ...] = ()  # finite upper edges, ascending
    cumulative: tuple[float, ...] = ()  # observations at or under each edge


class Counters(Struct, frozen=True):
    """Totals that only grow, until the server restarts."""

    generated_tokens: float | None = None
    prompt_tokens_computed: float | None = None
    prompt_tokens_cached: float | None = None
    prompt_tokens_admitted: float | None = None  # cached or not, counted when their prefill begins
    steps: float | None = None  # forward passes
    sequence_steps: float | None = None  # one for each request in each step that gave it a token
    prefill_busy_s: float | None = None  # engine time, which concurrent requests do not multiply
    decode_busy_s: float | None = None
    decode_steps: float | None = None  # the steps within `decode_busy_s`
    preemptions: float | None = None
    drafts: float | None = None
    draft_tokens: float | None = None
    accepted_tokens: float | None = None
    read_bytes: float | None = None  # the engine's own estimate, per GPU
    graph_decode_steps: float | None = None  # decode steps that replayed a CUDA graph
    eager_decode_steps: float | None = None  # and those that did not
    # The next four are of the whole server, and its first replica carries them.
    ended_requests: float | None = None  # however they ended
    failed_requests: float | None = None
    abandoned_requests: float | None = None  # their client left first
    # Where abandonment has no counter: successful replies less finished requests. It can fall, and be below zero.
    unfinished_replies: float | None = None


class Latencies(Struct, frozen=True):
    """Distributions since the server started. Times are per request, so concurrent requests overlap."""

    ttft: Histogram | None = None
    itl: Histogram | None = None  # gaps between a request's outputs
    queue: Histogram | None = None
    prefill: Histogram | None = None
    decode: Histogram | None = None
    whole: Histogram | None = None  # from arrival to the last token
    step_tokens: Histogram | None = None  # a step's output tokens, plus the prompts that it finished


class Slot(Struct, frozen=True):
    """One place in the batch of an engine that has a fixed number of them."""

    index: int
    phase: Literal["idle", "prefill", "decode"]
    context_limit: int | None = None
    context_tokens: int | None = None
    cached_tokens: int | None = None
    generated_tokens: int | None = None
    tokens_per_s: float | None = None


class Replica(Struct, frozen=True):
    """One scheduler with its own batch and KV pool. Data parallelism puts several behind one URL."""

    name: str = ""
    running: float | None = None
    waiting: float | None = None
    kv_occupancy: float | None = None
    kv_pool_tokens: float | None = None
    context_tokens: float | None = None  # held by the running requests
    cache_hit_rate: float | None = None  # only from an engine that has no counters for it
    tokens_per_step: float | None = None  # likewise, under speculation
    counters: Counters = Counters()
    latencies: Latencies = Latencies()
    slots: tuple[Slot, ...] = ()
    slot_limit: int | None = None  # the most requests that may run at once, as the scheduler enforces it
    wait_reason: WaitReason | None = None
    unreceived: float | None = None  # of `waiting`, those that the scheduler has yet to take from the HTTP server
    report_age_s: float | None = None  # since the scheduler last reported. A live one does so at least when idle


class ServerInfo(Struct, frozen=True):
    """What is read once, and again after a restart."""

    engine: str  # as in the table of servers
    title: str  # as its makers write it
    version: str | None = None
    model: str | None = None  # the id that requests use
    other_models: tuple[str, ...] = ()
    model_path: str | None = None  # on the server's machine, or a hub id
    context_limit: int | None = None  # of one request
    weight_bytes: int | None = None
    parameters: int | None = None
    memory_bytes: int | None = None  # weights and KV pool together, where the engine says
    gpu_share: float | None = None  # of the model's memory, where the engine says
    device: str | None = None  # where the engine names its accelerator
    launch: Launch = Launch()  # as far as the server itself tells. Its `slots` is one replica's limit in force
    asked_slots: int | None = None  # the value of the slots flag, where the engine may divide or cap it
    slot_sharers: int | None = None  # the replicas among which that value is divided
    largest_graph_batch: int | None = None  # a decode step of more requests runs without a CUDA graph
    flavour: str | None = None  # which server of its engine's family, such as "llama-swap"; None for the plain one


class Quirks(Struct, frozen=True):
    """How this server's figures fall short of their definitions. Figures go by their JSON names."""

    missing: tuple[tuple[str, str], ...] = ()  # figure, and why, with the way to get it
    estimated: frozenset[str] = frozenset()
    itl_is_per_step: bool = False  # one gap may deliver several tokens
    counts_at_request_end: bool = False  # tokens arrive in lumps, and not as they are made
    histograms_start_late: bool = False  # each is absent until its first observation
    steps_may_repeat: bool = False  # each API server may count the same step
    side_effect: str | None = None  # what watching does to the server, and how to avoid it
    misses_last_tokens: bool = False  # those that a request makes after the last poll that saw it
    waits_only_for_slots: bool = False  # a request that finds one free starts at once


class EngineReading(Struct, frozen=True):
    time_s: float
    status: Status
    message: str | None = None
    info: ServerInfo | None = None
    replicas: tuple[Replica, ...] = ()
    run_id: str | None = None  # changes when the server restarts, where it can tell
    quirks: Quirks = Quirks()
    process: ServerProcess | None = None  # set where the server runs on this machine
    in_long_batch: bool = False  # alive, but its figures wait behind the running batch
