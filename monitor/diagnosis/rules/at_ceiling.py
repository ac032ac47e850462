"""Good news: one stream that decodes about as fast as the memory allows."""

from phasetop.monitor.diagnosis.advice import FEWER_BYTES, Advice
from phasetop.monitor.diagnosis.context import RuleContext, band_text, gain
from phasetop.monitor.diagnosis.rule import DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.speculation import speculates
from phasetop.monitor.formats.numbers import (
    gigabytes,
    number,
    percent,
    size,
)

_SINGLE_STREAM = 1.3
_NEAR_CEILING = 0.6  # where no band is known
_MOSTLY_PREFILL = 0.5


def _check(context: RuleContext) -> Outcome:
    view, speed, band = context.snapshot.bandwidth, context.step_tokens_per_s, context.band
    is_fast = context.reaches_published_runs if band else (context.utilisation or 0.0) >= _NEAR_CEILING
    if speed is None or not _is_comparable(context) or not is_fast:
        return DOES_NOT_APPLY
    weights = view.weight_bytes or 0.0
    step_bytes = weights + (view.kv_bytes or 0.0)
    return Fault(
        "info",
        f"At the ceiling: {number(speed)} tok/s is ~{percent(context.utilisation)} of what the memory allows",
        (
            f"Each token reads {size(step_bytes)}, and the memory delivers {gigabytes(view.ceiling_bytes_per_s)} GB/s: "
            f"at most {number(view.ceiling_tokens_per_s)} tok/s.",
            f"Healthy set-ups like this one reach {band_text(band)}." if band else None,
        ),
        gain=gain("weights of half the size", speed, speed * step_bytes / (step_bytes - weights / 2)),
    )


def _is_comparable(context: RuleContext) -> bool:
    """One plain stream of a model whose size is known, and whose user waits for nothing else."""
    snapshot, now = context.snapshot, context.now
    if snapshot.shape is None or snapshot.shape.rough or speculates(context) or context.is_slow:
        return False
    waits_elsewhere = snapshot.waiting or (
        (now.prefill_share or 0.0) >= _MOSTLY_PREFILL and not context.recently_probed
    )
    return (now.batch or 1.0) <= _SINGLE_STREAM and not waits_elsewhere and not snapshot.bandwidth.compute_bound


RULE = Rule(
    "at_ceiling",
    "the bandwidth ceiling",
    _check,
    needs=(),
    good_news=True,
    advice={
        "": Advice("try a smaller quant", FEWER_BYTES + " Speculation can also help."),
    },
    explanation=Explanation(
        title="At the ceiling",
        what="Good news: one stream decodes about as fast as this memory allows.",
        how="A single stream, with no speculation and no queue, is inside the healthy band for its hardware.",
        helps="Only fewer bytes for each token, from a smaller quant or a mixture-of-experts model, or speculation.",
    ),
)
