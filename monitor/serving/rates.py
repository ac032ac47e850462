"""Rates, means and shares from an amount of work. A ratio with nothing under it is None, never 0."""

from phasetop.monitor.serving.deltas import EngineDelta
from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.server import Figures


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole and whole > 1e-9 else None


def share_of(part: float | None, rest: float | None) -> float | None:
    return None if part is None or rest is None else ratio(part, part + rest)


def figures(work: EngineDelta, span_s: float, replicas: int = 1) -> Figures:
    queue_s, prefill_s = histograms.mean(work.queue), histograms.mean(work.prefill)
    ttft = histograms.latency(work.ttft, histograms.mean(work.ttft))
    if work.ttft is None and prefill_s is not None:
        ttft = histograms.latency(None, prefill_s + (queue_s or 0.0))
    itl_s = ratio(work.itl.sum if work.itl else None, work.token_gaps)
    busy_s = None if work.prefill_busy_s is None else work.prefill_busy_s + (work.decode_busy_s or 0.0)
    busy_share = ratio(busy_s, span_s * replicas)
    prefill_tokens = work.prompt_tokens_computed if work.prefill_tokens is None else work.prefill_tokens
    if work.unreported_prefill_s and not prefill_tokens:
        prefill_tokens = None
    return Figures(
        span_s=span_s,
        generated_tokens=work.generated_tokens,
        prompt_tokens_computed=work.prompt_tokens_computed,
        prompt_tokens_cached=work.prompt_tokens_cached,
        preemptions=work.preemptions,
        requests=work.ttft.count if work.ttft else work.queue.count if work.queue else None,
        ended_requests=work.ended_requests,
        failed_requests=work.failed_requests,
        abandoned_requests=work.abandoned_requests,
        steps=work.steps,
        decode_tokens_per_s=ratio(work.generated_tokens, span_s),
        prefill_tokens_per_s=ratio(prefill_tokens, span_s),
        steps_per_s=ratio(work.steps, span_s),
        prefill_share=share_of(work.prefill_busy_s, work.decode_busy_s),
        busy_share=None if busy_share is None else min(busy_share, 1.0),
        cache_hit_rate=share_of(work.prompt_tokens_cached, work.prompt_tokens_computed),
        ttft=ttft,
        itl=histograms.latency(work.itl, itl_s),
        end_to_end=histograms.latency(work.whole, histograms.mean(work.whole)),
        queue_s=queue_s,
        prefill_s=prefill_s,
        decode_s=histograms.mean(work.decode),
        batch=ratio(work.sequence_steps, work.steps),
        context_tokens=ratio(work.context_reads, work.steps),
        decode_step_s=ratio(work.plain_steps_s, work.plain_steps),
        prefill_speed_tokens_per_s=ratio(prefill_tokens or None, work.holding_prefill_s or work.prefill_busy_s),
        tokens_per_step=ratio(work.generated_tokens, work.sequence_steps),
        drafted_per_step=ratio(work.draft_tokens, work.sequence_steps),
        draft_acceptance=ratio(work.accepted_tokens, work.draft_tokens),
        engine_bytes_per_s=ratio(work.read_bytes or None, span_s),
    )
