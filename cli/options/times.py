"""Times and lengths of time, as people type them."""

import re
from datetime import datetime, timedelta

_UNITS_S = {"m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_TIME_OF_DAY = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d))?")


def length_s(text: str) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+)", text.lower())
    if found is None or found[2] not in _UNITS_S or not float(found[1]):
        raise ValueError("a length of time, such as 12h or 7d")
    return float(found[1]) * _UNITS_S[found[2]]


def unix_time_s(text: str, near_s: float, is_after: bool = False) -> float:
    """A time of day is the last such before `near_s`, or with `is_after` the first after it. It is local time."""
    try:
        if not (found := _TIME_OF_DAY.fullmatch(text)):
            return datetime.fromisoformat(text.upper().replace("Z", "+00:00")).timestamp()
        hour, minute, second = (int(part or 0) for part in found.groups())
        moment = datetime.fromtimestamp(near_s).replace(hour=hour, minute=minute, second=second, microsecond=0)
        if (moment.timestamp() > near_s) != is_after:
            moment += timedelta(days=1 if is_after else -1)
        return moment.timestamp()
    except (ValueError, OverflowError, OSError):
        raise ValueError("a time such as 03:00, or '2026-12-26 03:00'") from None
