"""A target's single requests, as far as the sockets and the proxy show them."""

from dataclasses import dataclass

from phasetop.collectors.readings.request import PromptChange, Request, Source

# The first two are passed on for the widgets, which may not import the collectors.
__all__ = ["PromptChange", "Request", "RequestsView"]


@dataclass(frozen=True, slots=True)
class RequestsView:
    sources: tuple[Source, ...] = ()  # those that can see requests now
    problem: str | None = None  # why none can, and the way round
    proxy_url: str | None = None  # where to point a client
    in_flight: tuple[Request, ...] = ()  # oldest first
    finished: tuple[Request, ...] = ()  # since the tick before
    recent: tuple[Request, ...] = ()  # the last few hundred that ended, oldest first
