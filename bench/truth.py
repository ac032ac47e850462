"""What really happened during a capture, from its clients' own timings and the log of forward passes."""

import itertools
import statistics
from dataclasses import dataclass

WEIGHT_BYTES, KV_BYTES_PER_TOKEN = 269_030_016, 23_040  # SmolLM2-135M at 16 bits


@dataclass(frozen=True)
class Truth:
    generated_tokens: int
    computed_tokens: int | None  # None where a request ended before its usage came
    cached_tokens: int | None
    ttft_s: float
    itl_s: float
    overlapping: bool
    clean: bool  # no request was killed, failed or was cancelled
    prefill_share: tuple[float, float] | None = None  # less the decode that rode along, and with it
    steps: int | None = None
    decoding_steps: int = 0
    read_bytes: float | None = None


def truth_of(recorded: dict) -> Truth:
    requests = [request for request in recorded["requests"] if request.get("first_token_t") is not None]
    times = [request.get("chunk_t") or request["token_t"] for request in requests]
    counts = [request["output_tokens"] or len(chunks) for request, chunks in zip(requests, times, strict=True)]
    known = all(request["prompt_tokens"] is not None for request in requests)
    cached = sum(_cached(request) for request in requests) if known else None
    by_start = sorted(requests, key=lambda request: request["start_t"])
    steps = recorded.get("steps", [])
    return Truth(
        generated_tokens=sum(counts),
        computed_tokens=sum(request["prompt_tokens"] for request in requests) - cached if known else None,
        cached_tokens=cached,
        ttft_s=statistics.mean(request["first_token_t"] - request["start_t"] for request in requests),
        itl_s=sum(chunks[-1] - chunks[0] for chunks in times) / (sum(counts) - len(counts)),
        overlapping=any(b["start_t"] < a["end_t"] for a, b in itertools.pairwise(by_start)),
        clean=all(_ended_well(request) for request in recorded["requests"]),
        prefill_share=_prefill_share(steps) if steps else _prefill_share_by_timings(requests),
        steps=len(steps) or None,
        decoding_steps=sum(bool(step["decode_tokens"]) for step in steps),
        read_bytes=sum(WEIGHT_BYTES + step["context_tokens"] * KV_BYTES_PER_TOKEN for step in steps) or None,
    )


def _cached(request: dict) -> int:
    timings = request.get("timings")
    return request["prompt_tokens"] - timings["prompt_n"] if timings else request["cached_tokens"] or 0


def _ended_well(request: dict) -> bool:
    return request.get("outcome", "ok") == "ok" and not request.get("aborted") and not request.get("error")


def _prefill_share(steps: list[dict]) -> tuple[float, float]:
    busy_s = sum(step["dur"] for step in steps)
    holding = [step for step in steps if step["prefill_tokens"]]
    plain_s = statistics.median(step["dur"] for step in steps if not step["prefill_tokens"])
    holding_s = sum(step["dur"] for step in holding)
    riding_s = sum(min(plain_s, step["dur"]) for step in holding if step["decode_tokens"])
    return (holding_s - riding_s) / busy_s, holding_s / busy_s


def _prefill_share_by_timings(requests: list[dict]) -> tuple[float, float] | None:
    """llama.cpp has no step log here, but tells each client how long its prompt took."""
    timed = [request for request in requests if request.get("timings")]
    if len(timed) < len(requests):
        return _prefill_share_of_lone_requests(requests)
    starts = [request["first_token_t"] - request["timings"]["prompt_ms"] / 1000 for request in timed]
    prefill_s = _covered_s(zip(starts, (request["first_token_t"] for request in timed), strict=True))
    share = prefill_s / _covered_s(zip(starts, (request["end_t"] for request in timed), strict=True))
    return share, share


def _prefill_share_of_lone_requests(requests: list[dict]) -> tuple[float, float] | None:
    """A request that is alone waits for its prefill and little else. Where they overlap, the truth is unknown."""
    busy_s = _covered_s((request["start_t"], request["end_t"]) for request in requests)
    if busy_s < 0.99 * sum(request["end_t"] - request["start_t"] for request in requests):
        return None
    share = sum(request["first_token_t"] - request["start_t"] for request in requests) / busy_s
    return share, share


def _covered_s(spans) -> float:
    covered_s = reached_s = 0.0
    for start_s, end_s in sorted(spans):
        covered_s += max(end_s - max(start_s, reached_s), 0.0)
        reached_s = max(reached_s, end_s)
    return covered_s
