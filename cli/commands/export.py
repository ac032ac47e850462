"""`phasetop export`: serves the derived figures and findings for Prometheus to scrape."""

import argparse
import contextlib
from collections.abc import Iterator

from prometheus_client import start_http_server

from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import Settings, UsageError, checked, listen_address
from phasetop.cli.wiring.limits import add_limit_arguments, conclude, limit_watch
from phasetop.cli.wiring.proxy import announce_proxy, let_requests_finish
from phasetop.cli.wiring.recording import add_record_arguments, recording
from phasetop.cli.wiring.session import open_session
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.live.session import unix_time_of
from phasetop.monitor.output.exporter import Exporter

_LOOPBACK, _PORT = "127.0.0.1", 9877


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen", default=str(_PORT), metavar="ADDR", help=f"PORT or HOST:PORT; 0.0.0.0 for all ({_LOOPBACK}:{_PORT})"
    )
    add_record_arguments(parser)
    add_limit_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    limits, exporter = limit_watch(args), Exporter()
    where = checked(listen_address, args.listen, "--listen")
    session = open_session(args)
    try:
        with _serving(exporter, *where) as url, recording(session, args, on_problem=tell) as recorder:
            for count, snapshots in enumerate(session.ticks(settings.duration)):
                is_recording = None if recorder is None else recorder.problem is None
                exporter.show(
                    snapshots,
                    limits.check(snapshots, unix_time_of(snapshots)),
                    is_recording,
                    incomplete=bool(session.notice()),
                )
                if count == 0:
                    announce_proxy(session)
                    tell(f"Serving {url}" + ("" if snapshots else f" with no figures yet. {session.why_empty()}"))
        let_requests_finish(session)
    except KeyboardInterrupt:
        pass  # the usual way to end it
    finally:
        session.stop()
    conclude(limits)
    return 0


@contextlib.contextmanager
def _serving(exporter: Exporter, host: str, port: int) -> Iterator[str]:
    shown = plain_text(f"[{host}]" if ":" in host else host)
    try:
        server, _ = start_http_server(port, host, exporter.registry)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "not a host's name"
        raise UsageError(f"Cannot listen on {shown}:{port}: {why}. Give --listen another address.") from error
    with server:
        try:
            yield f"http://{shown}:{server.server_port}/metrics"
        finally:
            server.shutdown()
