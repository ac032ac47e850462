"""How requests ended, from an engine's count of its HTTP replies."""

import re

from msgspec import Struct

from phasetop.collectors.transport.exposition import Labels, Scrape

# Scrapes, health checks, `/tokenize` and the like are no requests, so their errors are no failures.
_GENERATION_ROUTE = re.compile(r"/(completions|responses|messages|generate|invocations|chat|transcriptions)$")


class Replies(Struct, frozen=True):
    """On the routes that generate, by class of status."""

    successful: float
    client_errors: float
    server_errors: float

    @property
    def errors(self) -> float:
        return self.client_errors + self.server_errors

    @property
    def total(self) -> float:
        return self.successful + self.errors


def generates(labels: Labels, route_label: str) -> bool:
    return labels.get("method", "POST") == "POST" and bool(_GENERATION_ROUTE.search(labels.get(route_label, "")))


def replies_of(scrape: Scrape, name: str, route_label: str, status_label: str) -> Replies | None:
    """None where the server counts no replies at all. A route's series appears with its first reply."""
    if name not in scrape:
        return None
    by_class = dict.fromkeys("245", 0.0)
    for labels, count in scrape.series(name):
        status_class = labels.get(status_label, "")[:1]
        if status_class in by_class and generates(labels, route_label):
            by_class[status_class] += max(count, 0.0)
    return Replies(*by_class.values())
