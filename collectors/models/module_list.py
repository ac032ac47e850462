"""The lists with which quantisers name modules: exact names, parents, suffixes, globs and regular expressions."""

import fnmatch
import re
from collections.abc import Iterable

from phasetop.collectors.models.fields import Fields

MAX_PATTERNS = 1024
MAX_PATTERN_CHARS = 300
MAX_REPEATS = 4

_WRAPPERS = re.compile(r"^((model|language_model|backbone|transformer|thinker)\.)+")


def bare_name(name: str) -> str:
    """A module's name without the wrappers, which differ between a checkpoint and its quantiser."""
    return _WRAPPERS.sub("", name).removesuffix(".weight")


def enclosing_names(name: str) -> list[str]:
    """Every run of a name's dotted parts, the longest first."""
    parts = name.split(".")
    return [
        ".".join(parts[start : start + length])
        for length in range(len(parts), 0, -1)
        for start in range(len(parts) - length + 1)
    ]


class ModuleList:
    def __init__(self, entries: Iterable[object], config: Fields) -> None:
        self._names: set[str] = set()
        self._expressions: list[re.Pattern[str]] = []
        self._globs: list[re.Pattern[str]] = []
        for entry in entries:
            if not isinstance(entry, str):
                continue
            if entry.startswith("re:"):
                self._expressions.append(_bounded(entry[3:], config))
            elif "*" in entry:
                glob = bare_name(entry[:MAX_PATTERN_CHARS])
                self._globs.append(re.compile(fnmatch.translate(glob.replace(".*", "*") if glob[:2] == ".*" else glob)))
            else:
                self._names.add(bare_name(entry))
            if len(self._expressions) + len(self._globs) > MAX_PATTERNS:
                raise config.error(f"lists over {MAX_PATTERNS:,} module patterns")

    def __contains__(self, name: str) -> bool:
        if self._names and not self._names.isdisjoint(enclosing_names(name)):
            return True
        spellings = (
            name,
            *(f"{wrapper}.{name}" for wrapper in ("model", "model.language_model", "language_model.model")),
        )
        if any(pattern.match(spelling) for pattern in self._expressions for spelling in spellings):
            return True
        parts = name.split(".")
        parents = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
        return any(glob.match(parent) for glob in self._globs for parent in (*parents, f"model.{name}"))


def _bounded(expression: str, config: Fields) -> re.Pattern[str]:
    """Refuse the shapes that can take exponential time to match: a repeated group, or many repeats."""
    repeats = len(re.findall(r"[*+{]", expression)) + expression.count("?") // 2
    if len(expression) > MAX_PATTERN_CHARS or repeats > MAX_REPEATS or re.search(r"\)[*+{]", expression):
        raise config.error("has a module pattern too intricate to match")
    try:
        return re.compile(expression)
    except (re.error, OverflowError) as error:
        raise config.error("has a module pattern that is no regular expression") from error
