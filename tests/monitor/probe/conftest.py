import pytest


@pytest.fixture(autouse=True)
def always_seeded(seeded):
    """Every test here probes."""
