"""A command line's flags, and the ways to read one into a field of `Launch`."""

import re
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from phasetop.collectors.plain_text import plain_text

_GIB = 1 << 30
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_SPAN = rf"(\d{{1,12}}(?:\.\d*)?)({'|'.join(_SECONDS)})"
_PLAIN_VALUE = re.compile(r"-?\w[\w.,:+-]{0,39}")  # no slash, so never a path
_NEXT_FLAG = re.compile(r"-\D")


class Flags:
    """The last value of each flag, in any of its spellings."""

    def __init__(
        self, argv: Sequence[str], environment: Mapping[str, str] | None = None, from_file: Sequence[str] = ()
    ) -> None:
        """A flag beats an environment variable, which beats a flag that comes `from_file`."""
        self._environment = environment or {}
        self._given, self._from_file = _pairs(argv), _pairs(from_file)

    def value(self, *names: str) -> str | None:
        """Names in capitals are environment variables. A flag with no value gives the empty string."""
        found = [value for name, value in self._from_file if name in names]
        found += [self._environment[name] for name in reversed(names) if self._environment.get(name)]
        found += [value for name, value in self._given if name in names]
        return found[-1] if found else None


def _pairs(argv: Sequence[str]) -> list[tuple[str, str]]:
    pairs = []
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            if not equals and not _NEXT_FLAG.match(following):
                value = following
            pairs.append((name.replace("_", "-"), value))
    return pairs


def whole(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def name(text: str) -> str | None:
    return plain_text(text, 40) or None


def gibibytes(text: str) -> int | None:
    return int((_decimal(text) or 0) * _GIB) or None


def proportions(text: str) -> tuple[float, ...]:
    return tuple(_decimal(part) or 0.0 for part in re.split(r"[,/]", text)[:64])


def is_on(text: str) -> bool:
    return text.lower() in ("1", "true", "on")


def seconds(text: str) -> float | None:
    """A number of seconds, or a span as Go writes it: `1h30m`."""
    sign, unsigned = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(f"(?:{_SPAN})+", unsigned):
        return sign * sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, unsigned))
    count = whole(unsigned)
    return None if count is None else float(sign * count)


def _decimal(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d*)?", text) else None


class Setting(Struct, frozen=True):
    """A flag that bears on speed. No other flag is read, so a key on the command line goes nowhere."""

    spellings: str  # apart by spaces. `Launch.flags` shows the first
    field: str | None = None  # of `Launch`. With none, the flag is only listed
    read: Callable[[str], object] = whole  # gives None for a value that says nothing
    shows_value: bool = True

    def shown(self, value: str) -> str:
        spelling = self.spellings.split()[0]
        if not (self.shows_value and _PLAIN_VALUE.fullmatch(value)):
            return spelling
        return f"{spelling}{' ' if spelling.startswith('-') else '='}{value}"


def switch(spellings: str, field: str | None = None, value: object = True) -> Setting:
    """A flag whose presence is all that counts: it takes no value, or a private one."""
    return Setting(spellings, field, lambda _: value, shows_value=False)
