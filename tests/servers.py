"""Stand-in servers: one in memory on a clock of its own, and one on a loopback socket."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint, Reply
from phasetop.monitor.output.snapshot_json import snapshot_json
from phasetop.monitor.pipeline import TargetAnalysis, TargetSetup

OUTSIDE = Path(__file__).parents[2] / "shared" / "outside"


def answer(routes, path):
    """A route is a body, a (status, body) pair, an exception to raise, or a function that gives one of these."""
    found = routes.get(path, routes.get(path.partition("?")[0], (404, "Not Found")))
    found = found() if callable(found) else found
    if isinstance(found, Exception):
        raise found
    status, body = found if isinstance(found, tuple) else (200, found)
    return status, body if isinstance(body, str) else json.dumps(body)


def models(owner, name="model", **more):
    return {"data": [{"id": name, "owned_by": owner, **more}]}


def exposition(prefix, values, labels=""):
    def line(name, value):
        name, _, own = name.rstrip("}").partition("{")
        inside = ",".join(filter(None, (labels, own)))
        return f"{prefix}{name}{{{inside}}} {value}\n" if inside else f"{prefix}{name} {value}\n"

    return "".join(line(name, value) for name, value in values.items())


class Scripted(Endpoint):
    def __init__(self, routes, url="8000"):
        super().__init__(parse_address(url))
        self.routes, self.asked, self.now_s = routes, [], 100.0
        self.clock = lambda: self.now_s

    def get(self, path, timeout_s=5.0):
        self.asked.append(path)
        return Reply(*answer(self.routes, path), self.now_s, self.now_s)

    def post(self, path, body, timeout_s=5.0):
        return self.get(path)

    def get_patiently(self, paths, still_alive):
        return [self.get(path) for path in paths]


class Watched:
    """A scripted server, seen through the collectors and the analysis."""

    def __init__(self, routes, **options):
        self.routes = routes
        self.endpoint = Scripted(routes)
        self.source = EngineSource(self.endpoint, **options)
        self.analysis = TargetAnalysis(TargetSetup(self.endpoint.address.url, "server"))

    def tick(self, seconds=1.0, **replies):
        """Each keyword replaces the reply of that path."""
        self.routes.update({f"/{name}": reply for name, reply in replies.items()})
        self.endpoint.now_s += seconds
        self.analysis.add(self.source.read())
        snapshot = self.analysis.tick(self.endpoint.now_s)
        json.dumps(snapshot_json(snapshot, 0.0), allow_nan=False)
        return snapshot


@contextlib.contextmanager
def http_server(routes, tls=None):
    """Yields its URL and the list of (path, headers) that it is asked for. A route may also take over the handler."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_):
            pass

        def do_GET(self):
            asked.append((self.path, self.headers))
            with contextlib.suppress(OSError):
                if raw := getattr(routes.get(self.path), "raw", None):
                    self.close_connection = True
                    return raw(self)
                status, body = answer(routes, self.path)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body.encode())))
                self.end_headers()
                self.wfile.write(body.encode())
            return None

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


class Raw:
    def __init__(self, raw):
        self.raw = raw
