"""Golden files: expected output that is kept beside the tests, and written again by `make golden`."""

import json
from dataclasses import dataclass
from pathlib import Path

from pytest import approx

_UPDATE = "If the change is meant, run `make golden` and read the diff."


@dataclass(frozen=True)
class Golden:
    folder: Path
    updating: bool

    def check_text(self, name, text):
        path = self.folder / f"{name}.txt"
        if self.updating:
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8"), _UPDATE

    def check_released(self, name, values):
        """`values` maps each public name to a value. An update adds names and changes values, but removes nothing."""
        path = self.folder / f"{name}.txt"
        released = read_list(path) if path.exists() else {}
        # A list that was empty, or an object that was null, is still there once it has keys of its own.
        gone = {key for key in released.keys() - values.keys() if not _is_parent(key, values)}
        assert not gone, f"Programs rely on these, so they must stay: {sorted(gone)}"
        if self.updating:
            lines = (f"{key} = {json.dumps(values[key], ensure_ascii=False)}\n" for key in sorted(values))
            path.write_text("".join(lines), encoding="utf-8")
        expected = read_list(path)
        assert sorted(values) == sorted(expected), _UPDATE
        for key, value in expected.items():
            assert values[key] == (approx(value, rel=1e-4) if type(value) is float else value), f"{key}. {_UPDATE}"


def _is_parent(key, values):
    return any(other.startswith((f"{key}.", f"{key}[]")) for other in values)


def read_list(path):
    pairs = (line.partition(" = ") for line in path.read_text(encoding="utf-8").splitlines())
    return {key: json.loads(value) for key, _, value in pairs}
