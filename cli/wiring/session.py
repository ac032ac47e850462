"""From the command line's servers and settings to a running session."""

import argparse
import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator

from msgspec import Struct

from phasetop.cli.options.config import Config
from phasetop.cli.options.settings import NoServer, Settings, UsageError
from phasetop.cli.wiring.proxy import start_proxy
from phasetop.cli.wiring.recording import recording
from phasetop.cli.wiring.targets import local_finder, named_targets
from phasetop.collectors.hardware.sources import local_sources
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.live.server_poller import Target
from phasetop.monitor.live.session import NONE_FOUND, Session
from phasetop.monitor.snapshot.server import Snapshot

_NEW_OBJECTS_PER_TARGET = 1000


def open_session(args: argparse.Namespace, only_one: bool = False) -> Session:
    config: Config = args.loaded_config
    settings = config.settings
    listen = settings.proxy if hasattr(args, "setting_proxy") else None  # a config's proxy is not for every command
    if listen and settings.prometheus is not None and not (args.urls and args.setting_prometheus is None):
        raise UsageError("--proxy forwards to a server, and --prometheus reaches none. Leave one out.")
    only_one = only_one or listen is not None
    # With the flag, names pick among Prometheus's engines. A Prometheus in the config gives way to named servers.
    flagged = getattr(args, "setting_prometheus", None) is not None
    targets = [] if flagged else named_targets(args.urls, config)
    find: Callable[[], list[Target]] | None = None
    why_empty: Callable[[], str] = functools.partial(str, NONE_FOUND)
    notice: Callable[[], str | None] | None = None
    if settings.prometheus is not None and (flagged or not (args.urls or only_one)):
        from phasetop.cli.wiring.prometheus import PrometheusFinder

        finder = PrometheusFinder(settings.prometheus, settings, args.urls, fixed=only_one)
        find, why_empty, notice = finder.newly_found, finder.why_empty, finder.notice
    elif not targets:
        find = local_finder(settings)
    targets += find() if find else []
    if only_one:
        _require_one(targets, why_empty)
    if len(targets) > 1:
        # At the usual threshold, a fleet's readings set off full collections, which hold up the keys for 0.1 s.
        gc.set_threshold(_NEW_OBJECTS_PER_TARGET * len(targets))
    hardware = functools.partial(local_sources, gpu_counters=not settings.no_gpu_counters)
    session = Session(targets, settings.interval, hardware, None if only_one else find, why_empty, settings.requests)
    session.notice = notice or session.notice
    if listen:
        start_proxy(session, targets[0], listen, settings.show_text)
    return session


def _require_one(targets: list[Target], why_empty: Callable[[], str]) -> None:
    if not targets:
        raise NoServer(why_empty())
    if len(targets) > 1:
        raise UsageError(f"There are several servers. Name one of: {', '.join(each.setup.name for each in targets)}.")


class Attached(Struct, frozen=True):
    session: Session

    @property
    def endpoint(self) -> Endpoint:
        return self.session.targets[0].endpoint

    def look(self) -> Snapshot:
        return self.session.snapshots[0]


@contextlib.contextmanager
def attach(args: argparse.Namespace, settings: Settings) -> Iterator[Attached]:
    """One server, watched in the background from the moment that it has answered. It obeys --record."""
    session = open_session(args, only_one=True)
    with recording(session, args), contextlib.ExitStack() as at_exit:
        at_exit.callback(session.stop)
        ticks = session.ticks()
        first = next(snapshot for (snapshot,) in ticks if not snapshot.connecting)
        if first.info is None or first.status in ("down", "stale", "unauthorized"):
            raise NoServer(first.message)
        threading.Thread(target=all, args=(ticks,), daemon=True).start()
        yield Attached(session)
