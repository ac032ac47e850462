"""What a command line says: which kind of server it starts, and with which settings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from phasetop.collectors.discovery.flags import Flags
from phasetop.collectors.discovery.table import BY_NAME, KINDS, Kind
from phasetop.collectors.readings.process import Launch

_INTERPRETER = re.compile(r"(python|pypy)[\d.]*[tw]?$|py$", re.IGNORECASE)
_INTERPRETER_FLAGS_WITH_VALUE = ("-X", "-W")
_WORDS_READ = 10


class Program(Struct, frozen=True):
    kind: Kind
    default_ports: tuple[int, ...]
    script: str  # as the command line names it


_UNKNOWN = Launch()


def program_of(argv: Sequence[str]) -> Program | None:
    """Patterns are matched at the start of the command, after its folder and any interpreter."""
    words = list(argv[:_WORDS_READ])
    if words and _INTERPRETER.match(_file_name(words[0])):
        words = words[1:]
        while words and words[0].startswith("-"):
            words = words[2:] if words[0] in _INTERPRETER_FLAGS_WITH_VALUE else words[1:]
    command = " ".join(map(_file_name, words))
    for kind in KINDS:
        for pattern, ports in kind.commands.items():
            if re.match(pattern, command):
                return Program(kind, ports, words[0])
    return None


def _file_name(path: str) -> str:
    name = path.replace("\\", "/").rpartition("/")[2]
    # Windows ignores case in the names of programs.
    return name.lower().removesuffix(".exe") if name.lower().endswith(".exe") else name


def read_launch(
    kind_name: str, argv: Sequence[str], environment: Mapping[str, str] | None = None, from_file: Sequence[str] = ()
) -> Launch:
    """The environment is None where it cannot be read, and then no default that it could change is assumed."""
    kind, flags = BY_NAME[kind_name], Flags(argv, environment, from_file)
    found: dict[str, Any] = {}
    shown = []
    for setting in kind.settings:
        text = flags.value(*setting.spellings.split())
        if text is None:
            continue
        shown.append(setting.shown(text))
        if setting.field and (value := setting.read(text)) is not None:
            found[setting.field] = value
    if argv:
        if kind.shares_kv_unless_slots_given:
            found.setdefault("shared_kv_pool", "slots" not in found)
        found = {**kind.defaults, **found}
    if environment:
        found = {**kind.environment_defaults, **found}
    return Launch(**found, flags=tuple(dict.fromkeys(shown)), read=bool(argv))


def merged_launch(told: Launch | None, seen: Launch | None) -> Launch:
    """What the server says of itself, completed from its command line."""
    if told is None or seen is None:
        return told or seen or _UNKNOWN
    if told == _UNKNOWN:
        return seen
    choices = zip(astuple(told), astuple(seen), astuple(_UNKNOWN), strict=True)
    return Launch(*(fallback if value is default else value for value, fallback, default in choices))
