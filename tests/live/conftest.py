import contextlib

import pytest

from bench.engines import start_llama_server, start_ollama


@pytest.fixture
def llama_server(tmp_path):
    with contextlib.ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(start_llama_server(tmp_path, *flags, **options))


@pytest.fixture
def ollama(tmp_path):
    with start_ollama(tmp_path) as server:
        yield server
