"""Picks the advice for a finding by the server's engine and version."""

import re
from collections.abc import Mapping
from functools import lru_cache

from phasetop.collectors.readings.engine import ServerInfo


def advise(key: str, info: ServerInfo | None, values: Mapping[str, object]) -> tuple[str, str]:
    """A few words for the top line, and the whole fix."""
    short, fix = _find(key, info.engine if info else "", info.version if info else None)
    return short.format_map(values), fix.format_map(values)


@lru_cache(maxsize=256)
def _find(key: str, engine: str, version: str | None) -> tuple[str, str]:
    # Imported at the first finding, so that the tables are no part of the start-up.
    from phasetop.monitor.diagnosis.advice_engines import BY_ENGINE
    from phasetop.monitor.diagnosis.advice_table import COMMON

    advice = BY_ENGINE.get(engine, {}).get(key)
    number = _version_number(version)
    while advice is not None and number is not None and number < advice.since:
        advice = advice.older
    advice = advice or COMMON[key]
    return advice.short, advice.fix


def _version_number(version: str | None) -> tuple[int, ...] | None:
    """None for a commit's hash or a development build, which are taken to be current."""
    found = re.fullmatch(r"b(\d{4,5})|v?(\d{1,4}(?:\.\d{1,4})+)\D?.*", version or "")
    number = tuple(map(int, (found[1] or found[2]).split("."))) if found else ()
    return number if any(number) else None
