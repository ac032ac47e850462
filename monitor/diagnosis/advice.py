"""What to change: the form of a piece of advice, and the choice of an engine's own by its version."""

import re
from functools import lru_cache

from msgspec import Struct

from phasetop.collectors.readings.engine import ServerInfo

# Sentences that the rules' advice and the engines' share.
MOVE_CHANGING_TEXT = (
    "In the client, move whatever changes between turns (a clock, a counter, a checksum) to the end of the prompt."
)
DRIVER_SPILL = (
    'On Windows with NVIDIA, set "Prefer No Sysmem Fallback" in the control panel. '
    "On Radeon with Vulkan, set RADV_PERFTEST=nogttspill."
)
STOP_THE_RIVAL = "Stop {rival}, or move it to other cores."
FEWER_BYTES = "Only fewer bytes for each token will help: a smaller quant or a mixture-of-experts model."


class Advice(Struct, frozen=True):
    short: str  # a few words, for the top line
    fix: str
    since: tuple[int, ...] = ()  # the first version known to have these settings
    older: "Advice | None" = None  # for versions before that; with none, they get the rule's own advice


def engines_advice(key: str, info: ServerInfo | None) -> Advice | None:
    """`key` is a rule's id, with its cause after a dot. A fork or a manager never gets its relative's flags."""
    return _find(key, info.flavour or info.engine, info.version) if info else None


@lru_cache(maxsize=256)
def _find(key: str, server: str, version: str | None) -> Advice | None:
    # Imported at the first finding, so that the tables are no part of the start-up.
    from phasetop.monitor.diagnosis.advice_engines import BY_SERVER

    advice = BY_SERVER.get(server, {}).get(key)
    number = _version_number(version)
    while advice is not None and number is not None and number < advice.since:
        advice = advice.older
    return advice


def _version_number(version: str | None) -> tuple[int, ...] | None:
    """None for a commit's hash or a development build, which are taken to be current."""
    found = re.fullmatch(r"b(\d{4,5})|v?(\d{1,4}(?:\.\d{1,4})+)\D?.*", version or "")
    number = tuple(map(int, (found[1] or found[2]).split("."))) if found else ()
    return number if any(number) else None
