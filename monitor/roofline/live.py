"""Puts a snapshot's figures to the roofline."""

from phasetop.collectors.readings.process import Launch
from phasetop.monitor.roofline.bandwidth import bandwidth_view
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.bandwidth import BandwidthView, Load
from phasetop.monitor.snapshot.server import Figures, ProbeSpeeds, Snapshot


def present_traffic(snapshot: Snapshot, shape_problem: str | None) -> BandwidthView:
    if snapshot.from_probe and snapshot.probe:
        return _view(snapshot, _probe_load(snapshot.probe), shape_problem)
    return _view(snapshot, _live_load(snapshot.now, snapshot.running, len(snapshot.replicas)), shape_problem)


def mean_bytes_per_s(snapshot: Snapshot) -> float | None:
    """Since phasetop attached. Always the estimate: a hardware counter covers only the window."""
    view = _view(snapshot, _live_load(snapshot.total, None, len(snapshot.replicas)), None)
    return view.estimated_bytes_per_s if view.measured else view.bytes_per_s


def _view(snapshot: Snapshot, load: Load | None, shape_problem: str | None) -> BandwidthView:
    launch, gpu_share = (snapshot.info.launch, snapshot.info.gpu_share) if snapshot.info else (Launch(), None)
    return bandwidth_view(load, snapshot.shape, shape_problem, snapshot.hardware, launch, gpu_share)


def _live_load(figures: Figures, running: float | None, replicas: int) -> Load | None:
    if figures.steps_per_s is None:
        return None
    per_step = max(figures.tokens_per_step or 1.0, 1.0)
    emitting = ratio(figures.generated_tokens, (figures.steps or 0.0) * per_step)
    return Load(
        steps_per_s=figures.steps_per_s,
        batch=max(figures.batch or emitting or ratio(running, replicas) or 1.0, 1.0),
        tokens_per_step=per_step,
        verified_per_step=max(1.0 + (figures.drafted_per_step or 0.0), per_step),
        context_tokens=figures.context_tokens,
        decode_step_s=figures.decode_step_s,
        prefill_speed_tokens_per_s=figures.prefill_speed_tokens_per_s,
        prompt_tokens=ratio(figures.prompt_tokens_computed, figures.requests),
        cached_tokens=ratio(figures.prompt_tokens_cached, figures.requests),
        replicas=max(replicas, 1),
        engine_bytes_per_s=figures.engine_bytes_per_s,
    )


def _probe_load(speeds: ProbeSpeeds) -> Load | None:
    if not speeds.decode_tokens_per_s:
        return None
    return Load(
        steps_per_s=speeds.decode_tokens_per_s,
        batch=1.0,
        tokens_per_step=1.0,
        verified_per_step=1.0,
        context_tokens=(speeds.prompt_tokens or 0.0) + (speeds.output_tokens or 0.0) / 2,
        decode_step_s=1 / speeds.decode_tokens_per_s,
        prefill_speed_tokens_per_s=speeds.prefill_tokens_per_s,
        prompt_tokens=speeds.prompt_tokens,
        cached_tokens=0.0,
    )
