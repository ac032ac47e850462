"""llama-server's `/slots` and `/metrics`, in one form for all its generations. Prompt text is left behind here."""

from typing import Any

from msgspec import Struct

from phasetop.collectors.transport.exposition import Scrape
from phasetop.collectors.transport.json_fields import field, objects, whole


class SlotState(Struct, frozen=True):
    index: int
    busy: bool
    task: int | None = None
    decoded: int = 0  # on build 9222, the previous task's count until this one's first token
    has_next: bool = True
    remaining: int | None = None
    speculative: bool = False
    context_limit: int | None = None
    is_ik: bool = False  # ik_llama.cpp's slot looks idle until the last batch of a prompt
    # Newer builds only:
    held: int | None = None  # every token in the slot: prompt so far, output and drafts
    computed: int | None = None
    cached: int | None = None


class Totals(Struct, frozen=True):
    """Tokens and seconds here move at a request's first token or at its end. Only `steps` and the gauges are live."""

    prompt_tokens: float | None
    prompt_s: float | None
    cached_tokens: float | None
    finished_tokens: float | None
    finished_s: float | None
    steps: float | None
    running: float | None
    waiting: float | None
    drafts: float | None
    draft_tokens: float | None
    accepted_tokens: float | None
    kv_usage: float | None  # builds older than May 2025, and forks of them
    kv_tokens: float | None


# The two `*_tokens_seconds` gauges are never used: they are a lifetime mean, or are reset by each scrape.
METRIC_NAMES = {
    "prompt_tokens": "prompt_tokens_total",
    "prompt_s": "prompt_seconds_total",
    "cached_tokens": "prompt_tokens_cached_total",
    "finished_tokens": "tokens_predicted_total",
    "finished_s": "tokens_predicted_seconds_total",
    "steps": "n_decode_total",
    "running": "requests_processing",
    "waiting": "requests_deferred",
    "drafts": "spec_decode_num_drafts_total",
    "draft_tokens": "spec_decode_num_draft_tokens_total",
    "accepted_tokens": "spec_decode_num_accepted_tokens_total",
    "kv_usage": "kv_cache_usage_ratio",
    "kv_tokens": "kv_cache_tokens",
}


def read_totals(scrape: Scrape) -> Totals:
    values = {ours: scrape.total(theirs) for ours, theirs in METRIC_NAMES.items()}
    return Totals(**{name: value if value is not None and value >= 0 else None for name, value in values.items()})


def read_slots(body: Any) -> tuple[SlotState, ...] | None:
    slots = tuple(_slot(index, entry) for index, entry in enumerate(objects(body)))
    return slots or None


def _slot(index: int, entry: dict[str, Any]) -> SlotState:
    progress = field(entry, "next_token", 0) or field(entry, "next_token")
    return SlotState(
        index,
        busy=entry.get("is_processing") is True or entry.get("state") == 1,
        task=whole(entry, "id_task"),
        decoded=whole(progress, "n_decoded") or 0,
        has_next=field(progress, "has_next_token") is not False,
        remaining=whole(progress, "n_remain"),
        speculative=entry.get("speculative") is True,
        context_limit=whole(entry, "n_ctx"),
        is_ik="state" in entry and "is_processing" not in entry,
        held=whole(entry, "n_prompt_tokens"),
        computed=whole(entry, "n_prompt_tokens_processed"),
        cached=whole(entry, "n_prompt_tokens_cache"),
    )
