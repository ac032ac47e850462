import pytest

from tests.collectors.hardware.stand_in import driver

__all__ = ["driver"]


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
