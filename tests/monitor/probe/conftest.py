import random
import secrets

import pytest


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """The nonces, and the order of a sweep, move the simulated times a little."""
    chance = random.Random(1)
    monkeypatch.setattr(secrets, "token_hex", lambda size: chance.randbytes(size).hex())
    monkeypatch.setattr(random, "sample", chance.sample)
