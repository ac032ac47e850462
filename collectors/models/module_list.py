"""The lists with which quantisers name modules: exact names, parents, suffixes, globs and regular expressions."""

import fnmatch
import math
import re
from collections.abc import Iterable

from phasetop.collectors.models.fields import Fields

MAX_PATTERNS = 1024
MAX_PATTERN_CHARS = 600
MAX_REPEATS = 4
MAX_CHOICES = 4096

_PREFIXES = ("", "model.", "model.language_model.", "language_model.model.", "backbone.")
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
        texts = [entry for entry in entries if isinstance(entry, str)]
        expressions = [text[3:] for text in texts if text.startswith("re:")]
        plain = [bare_name(text) for text in texts if not text.startswith("re:")]
        globs = [text[:MAX_PATTERN_CHARS].removeprefix(".") for text in plain if "*" in text]
        if len(expressions) + len(globs) > MAX_PATTERNS:
            raise config.error(f"lists over {MAX_PATTERNS:,} module patterns")
        self._names = set(plain)
        self._expressions = [_bounded(expression, config) for expression in expressions]
        self._globs = re.compile("|".join(map(fnmatch.translate, globs))) if globs else None

    def __contains__(self, name: str) -> bool:
        if self._names and not self._names.isdisjoint(enclosing_names(name)):
            return True
        if any(pattern.match(prefix + name) for pattern in self._expressions for prefix in _PREFIXES):
            return True
        parts = ["model", *name.split(".")]
        parents = (".".join(parts[start:end]) for start in (0, 1) for end in range(2, len(parts) + 1))
        return self._globs is not None and any(map(self._globs.match, parents))


def _bounded(expression: str, config: Fields) -> re.Pattern[str]:
    """Refuse the shapes that backtrack without end: a repeated group, many repeats, or many choices in a row."""
    if len(expression) > MAX_PATTERN_CHARS:
        raise config.error("has a module pattern too long to match")
    repeats = len(re.findall(r"[*+{]", expression))
    choices = 2 ** expression.count("?") * math.prod(group.count("|") + 1 for group in expression.split("("))
    if repeats > MAX_REPEATS or choices > MAX_CHOICES or re.search(r"\)[*+{]", expression):
        raise config.error("has a module pattern too intricate to match")
    try:
        return re.compile(expression)
    except (re.error, OverflowError, RecursionError) as error:
        raise config.error("has a module pattern that is no regular expression") from error
