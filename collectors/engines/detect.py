"""Tells which kind of server answers at an address, with requests that are harmless on all of them."""

import pkgutil
import re

from phasetop.collectors.discovery.model_lists import kind_of_list
from phasetop.collectors.discovery.table import BY_METRIC_PREFIX, BY_NAME, GENERIC, KINDS, Kind
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady, require_service
from phasetop.collectors.transport.http import Endpoint
from phasetop.collectors.transport.json_fields import field, objects

_SIGNS = [(*kind.sign, kind) for kind in KINDS if kind.sign]
_METRICS_PATHS = ("/prometheus/metrics", "/metrics", "/v1/metrics")
_PREFIX = re.compile(rf'^"?(?:# \w+ )?({"|".join(BY_METRIC_PREFIX)})[:_]', re.MULTILINE)
_NOT_SERVING = (429, 502, 503, 504)  # every other route would say the same
PATHS = frozenset({"/v1/models", "/v1/loads", *_METRICS_PATHS, *(path for path, _, _ in _SIGNS)})


class Replaced(Exception):
    """An adapter's server no longer answers as its kind does."""


def detect(connection: Connection, engine: str | None = None) -> Kind:
    """`engine` is the user's word for it, or a metric's prefix. Raises NotReady or TransportError."""
    if engine not in (None, GENERIC.engine):
        return BY_NAME.get(engine or "") or BY_METRIC_PREFIX.get(engine or "", GENERIC)
    process = connection.local.engine
    if process and process.listening and process.kind.engine == GENERIC.engine:
        return process.kind  # these servers' replies say little of what they are
    endpoint = connection.endpoint
    models = endpoint.get("/v1/models")
    if models.status in _NOT_SERVING:
        require_service(models, endpoint)
    kind = kind_of_list(models.json())
    if engine is not None:
        return kind if kind and kind.engine == engine else GENERIC
    if kind := kind or _by_signs(endpoint) or _by_metrics(endpoint):
        return kind
    require_service(models, endpoint)
    if isinstance(field(models.json(), "data"), list):
        return GENERIC
    label = endpoint.address.label
    if "https" in models.text[:500].lower() and models.status == 400:
        raise NotReady("no_metrics", f"{label} expects HTTPS. Write https:// before it.")
    what = "serves a web page, not an" if models.text.lstrip().startswith("<") else "answers, but is not a known"
    raise NotReady("no_metrics", f"{label} {what} LLM server's API. Check the port and the path.")


def adapter_of(kind: Kind) -> type[Adapter]:
    """Only the adapter in use is imported: each import delays the first frame."""
    adapter: type[Adapter] = pkgutil.resolve_name(f"{__package__}.{kind.adapter}")
    return adapter


def _by_signs(endpoint: Endpoint) -> Kind | None:
    """These come before any `/metrics`, which wakes an older llama-server and drains TensorRT-LLM's statistics."""
    replies = {}
    for path, key, kind in _SIGNS:
        if path not in replies:
            replies[path] = endpoint.get(path).json()
        if field(replies[path], key) is not None:
            return kind
    return None


def _by_metrics(endpoint: Endpoint) -> Kind | None:
    for path in _METRICS_PATHS:
        reply = endpoint.get(path)
        if reply.status != 200:
            continue
        if prefix := _PREFIX.search(reply.text):
            return BY_METRIC_PREFIX[prefix[1]]
        if path == "/prometheus/metrics" and "e2e_request_latency_seconds" in reply.text:
            return BY_NAME["trtllm"]  # its first metrics had no prefix
        if re.search(r"^num_requests_running\b", reply.text, re.MULTILINE):
            return BY_NAME["nim"]
    return BY_NAME["sglang"] if objects(endpoint.get("/v1/loads").json(), "loads") else None
