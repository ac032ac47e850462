"""Puts the requests' figures into a snapshot. What the engine measures itself stands; requests fill in the rest."""

from collections.abc import Collection

from phasetop.collectors.readings.engine import Quirks
from phasetop.collectors.readings.records import replace
from phasetop.monitor.requests.history import RequestFigures
from phasetop.monitor.requests.work import ratio
from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.missing import exposed_figures
from phasetop.monitor.snapshot.server import Figures, Snapshot

# Each figure that requests can give, and the fields of `Figures` that come with it.
_FIELDS = {
    "decode_tokens_per_s": ("decode_tokens_per_s", "generated_tokens"),
    "prefill_tokens_per_s": ("prefill_tokens_per_s", "prompt_tokens_computed", "prefill_speed_tokens_per_s"),
    "prefill_share": ("prefill_share", "busy_share"),
    "ttft_mean_s": ("ttft", "requests"),
    "itl_mean_s": ("itl",),
    "cache_hit_rate": ("cache_hit_rate", "prompt_tokens_cached"),
    "steps_per_s": ("steps_per_s", "steps", "batch", "decode_step_s"),
}
_CHARTED = {
    "decode_tokens_per_s": "decode_tokens_per_s",
    "prefill_tokens_per_s": "prefill_tokens_per_s",
    "ttft_mean_s": "ttft_s",
    "itl_mean_s": "itl_s",
}
_FROM_REPLIES = {"prefill_tokens_per_s", "cache_hit_rate"}  # only a reply's own counts give these
_WHERE_LACKING = ("queue_s", "prefill_s", "decode_s", "failed_requests", "abandoned_requests")
_ENOUGH = 0.5  # of the engine's requests: fewer do not replace its own estimate
_MEANWHILE = "Meanwhile its figures are timed from its requests."
_NO_METRICS = "It has no metrics of its own, so its figures are timed from its requests."


def with_requests(engine: Snapshot, requests: RequestFigures, quirks: Quirks) -> Snapshot:
    """`engine` holds only what the server itself says."""
    if requests.total is None:
        return replace(engine, requests=requests.view) if requests.view.problem else engine
    lacking = _lacking(engine, requests, quirks)
    improvable = quirks.estimated & {"ttft_mean_s", "cache_hit_rate"}
    names = lacking | _improved(improvable, engine.total, requests.total)
    total = _filled(engine.total, requests.total, names | _undercounted(engine.total, requests.total, quirks))
    snapshot = replace(engine, requests=requests.view, total=total, from_requests=frozenset(names))
    if requests.now is None or engine.status in ("down", "unauthorized"):
        return snapshot
    improved = _improved(improvable, engine.now, requests.now)
    snapshot = replace(
        snapshot,
        now=_filled(engine.now, requests.now, lacking | improved),
        from_requests=snapshot.from_requests | improved,
        message=_message(engine),
    )
    # Without a token counter, an estimate of `running` is only a guess from the server's use of the CPU.
    is_guess = "running" in quirks.estimated and engine.total.generated_tokens is None
    if engine.running is not None and not is_guess:
        return _with_waiting(snapshot, requests)
    return snapshot if engine.probing else _with_running(snapshot, requests)  # a probe's requests are not among these


def chart_changes(snapshot: Snapshot, requests: RequestFigures) -> dict[float, dict[str, float | None]]:
    """The fields of the charts' points that requests fill in, by the points' times."""
    drawn = {name: field for name, field in _CHARTED.items() if name in snapshot.from_requests}
    changes = {
        time_s: {field: values[name] for name, field in drawn.items()} for time_s, values in requests.points.items()
    }
    step_bytes = ratio(snapshot.bandwidth.bytes_per_s or 0.0, snapshot.now.steps_per_s or 0.0)
    if (
        "steps_per_s" in snapshot.from_requests
        and step_bytes
        and not (snapshot.bandwidth.measured or snapshot.from_probe)
    ):
        for time_s, values in requests.points.items():
            changes[time_s]["bandwidth_bytes_per_s"] = step_bytes * (values["steps_per_s"] or 0.0)
    return changes


def _message(engine: Snapshot) -> str | None:
    """A server that could give metrics keeps the reason why it does not."""
    if engine.status != "no_metrics" or engine.replicas or engine.info is None:
        return engine.message
    return _NO_METRICS if engine.info.engine == "openai" else f"{engine.message} {_MEANWHILE}"


def _lacking(engine: Snapshot, requests: RequestFigures, quirks: Quirks) -> set[str]:
    exposed = exposed_figures(engine)
    names = {
        name for name in _FIELDS if not exposed.get(name) and (engine.replicas or _value(name, engine.total) is None)
    }
    if requests.total is None or requests.total.prompt_tokens_cached is None:
        names -= _FROM_REPLIES
    if quirks.counts_at_request_end and requests.view.sources and requests.view.partial is None:
        names.add("decode_tokens_per_s")
    return names


def _value(name: str, figures: Figures) -> float | None:
    over = FIGURES[name].over
    return over(figures) if over else None


def _improved(names: Collection[str], engine: Figures, ours: Figures) -> set[str]:
    covers_enough = ours.ttft.samples >= _ENOUGH * (engine.requests or 0.0)
    return {
        name for name in names if _value(name, ours) is not None and (covers_enough or _value(name, engine) is None)
    }


def _undercounted(engine: Figures, ours: Figures, quirks: Quirks) -> set[str]:
    is_short = quirks.misses_last_tokens and (ours.generated_tokens or 0.0) > (engine.generated_tokens or 0.0)
    return {"decode_tokens_per_s"} if is_short else set()


def _filled(engine: Figures, ours: Figures, names: Collection[str]) -> Figures:
    taken = [field for name in names for field in _FIELDS[name]]
    taken += [field for field in _WHERE_LACKING if getattr(engine, field) is None]
    if engine.generated_tokens is None:
        taken.append("span_s")
    if engine.end_to_end.mean_s is None and engine.end_to_end.histogram is None:
        taken.append("end_to_end")
    if "ttft_mean_s" in names and ours.queue_s is not None:
        taken += ["queue_s", "prefill_s"]
    values = {field: getattr(ours, field) for field in taken}
    if engine.failed_requests is None or engine.abandoned_requests is None:
        values["ended_requests"] = max(engine.ended_requests or 0.0, ours.ended_requests or 0.0)
    return replace(engine, **values)


def _with_running(snapshot: Snapshot, requests: RequestFigures) -> Snapshot:
    in_flight, waiting = requests.view.in_flight, requests.waiting or 0
    being_read = sum(each.first_token_s is None and each.streams is not False for each in in_flight)
    return replace(
        snapshot,
        running=len(in_flight) - waiting,
        waiting=requests.waiting,
        prefilling=being_read > waiting,
        from_requests=snapshot.from_requests | {"running", "waiting"},
    )


def _with_waiting(snapshot: Snapshot, requests: RequestFigures) -> Snapshot:
    """For an engine that counts its running requests: the rest of those in flight wait."""
    if snapshot.waiting is not None:
        return snapshot
    in_flight = requests.view.in_flight
    unanswered = sum(request.first_token_s is None for request in in_flight)
    waiting = max(min(len(in_flight) - round(snapshot.running or 0), unanswered), 0)
    if requests.shows_queue:
        waiting = max(waiting, requests.waiting or 0)
    if requests.view.partial and not waiting:
        return snapshot  # others may wait unseen
    return replace(snapshot, waiting=waiting, from_requests=snapshot.from_requests | {"waiting"})
