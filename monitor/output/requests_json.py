"""Single requests in the JSON."""

from datetime import datetime, timezone

from phasetop.monitor.output.json_values import Json, rounded
from phasetop.monitor.snapshot.requests import Request, RequestsView


def requests_json(view: RequestsView) -> Json:
    return {
        "sources": list(view.sources),
        "in_flight": len(view.in_flight) if view.sources else None,
        "problem": view.problem,
        "partial": view.partial,
        "proxy_url": view.proxy_url,
    }


def request_json(request: Request, unix_offset_s: float) -> Json:
    """`unix_offset_s` turns the readings' clock into Unix time."""
    began = datetime.fromtimestamp(request.began_s + unix_offset_s, timezone.utc)
    figures = rounded(
        {
            "http_status": request.http_status,
            "ttft_s": request.ttft_s,
            "queue_s": request.queue_s,
            "duration_s": request.duration_s,
            "decode_tokens_per_s": request.decode_tokens_per_s,
            "worst_gap_s": request.worst_gap_s,
            "load_s": request.server_load_s,
            "prompt_tokens": request.prompt_tokens,
            "cached_tokens": request.cached_tokens,
            "output_tokens": None if request.joined_late else request.output_tokens,
            "truncated_from_tokens": request.truncated_from_tokens,
        }
    )
    change, miss = request.prompt_change, request.cache_miss
    return {
        "id": request.id,
        "source": request.source,
        "client": request.client,
        "model": request.model,
        "began": began.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "outcome": request.outcome,
        "failure": request.failure,
        **figures,
        "estimated": [name for name, value in figures.items() if name in request.estimated and value is not None],
        "prompt_change": change and {"since": change.since, "at": change.at, "offset": change.offset},
        "cache_miss": miss
        and {"cause": miss.cause, "since": miss.since, "estimated": miss.estimated}
        | rounded({"tokens": miss.tokens, "lost_s": miss.seconds}),
    }
