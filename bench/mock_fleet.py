"""Many mock vLLM servers, each on a loopback port of its own, in one other process."""

import argparse
import contextlib
import multiprocessing
import threading
from collections.abc import Iterator
from http.server import ThreadingHTTPServer

from bench.mock_vllm import Engine, Handler


@contextlib.contextmanager
def mock_fleet(count: int) -> Iterator[list[str]]:
    """Yields their URLs."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(count, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield [f"http://127.0.0.1:{port}" for port in ours.recv()]
    finally:
        process.kill()
        process.join()


def _serve(count, parent) -> None:
    ports = []
    for index in range(count):
        options = {"model": "meta-llama/Llama-3.1-8B-Instruct", "engines": 1, "steady": False, "age": 3600 + index}
        engine = Engine(argparse.Namespace(**options))
        server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"engine": engine}))
        threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
        ports.append(server.server_port)
    parent.send(ports)
    with contextlib.suppress(EOFError):
        parent.recv()  # so that they end with the parent, however it ends
