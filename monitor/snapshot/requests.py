"""A target's single requests, as far as the sockets and the proxy show them."""

from msgspec import Struct

from phasetop.collectors.readings.request import CacheMiss, Excerpt, PromptChange, Request, Source

# The records are passed on for the widgets, which may not import the collectors.
__all__ = ["CacheMiss", "Excerpt", "PromptChange", "Request", "RequestsView"]


class RequestsView(Struct, frozen=True):
    sources: tuple[Source, ...] = ()  # those that can see requests now
    problem: str | None = None  # why none can, and the way round
    partial: str | None = None  # which requests the sources cannot see, if there may be such
    proxy_url: str | None = None  # where to point a client
    in_flight: tuple[Request, ...] = ()  # oldest first
    finished: tuple[Request, ...] = ()  # since the tick before
    recent: tuple[Request, ...] = ()  # the last few hundred that ended, oldest first
