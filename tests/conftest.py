import os
import random
import secrets
import signal
import time

import pytest

from phasetop.collectors.secrets import forget_secrets
from tests.golden import Golden

# A run started in the background, or under nohup, ignores these, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for ending in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
    signal.signal(ending, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path_factory):
    """No test reads the config, state or settings of whoever runs it."""
    forget_secrets()
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith("PHASETOP_") or name in ("OLLAMA_HOST", "NO_COLOR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="write the golden files again; see `make golden`")


@pytest.fixture
def golden(request):
    return Golden(request.path.parent / "golden", request.config.getoption("--update-golden"))


@pytest.fixture
def seeded(monkeypatch):
    """For a probe: its nonces, and the order of a sweep, move the simulated times a little."""
    chance = random.Random(1)
    monkeypatch.setattr(secrets, "token_hex", lambda size: chance.randbytes(size).hex())
    monkeypatch.setattr(random, "sample", chance.sample)
