"""Any number of probes in order, as far as their noise lets them be told apart."""

from collections.abc import Sequence
from itertools import combinations

from msgspec import Struct

from phasetop.monitor.probe.results.comparison import SavedProbe, compare

_DECIDED = ("better", "worse")


class Ranking(Struct, frozen=True):
    """By one figure."""

    name: str
    label: str
    places: tuple[int, ...] | None  # for each probe: 1, plus the number of probes that beat it beyond the noise
    why_not: str | None = None


def rankings(probes: Sequence[SavedProbe]) -> list[Ranking]:
    names = [name for name in probes[0].measures if all(name in probe.measures for probe in probes)]
    pairs = list(combinations(range(len(probes)), 2))
    verdicts = {
        (one, other): {each.name: each.verdict for each in compare(probes[one], probes[other]).changes}
        for one, other in pairs
    }
    found = []
    for name in names:
        own = {pair: verdicts[pair][name] for pair in pairs}
        losers = [one if verdict == "better" else other for (one, other), verdict in own.items() if verdict in _DECIDED]
        places = tuple(1 + losers.count(index) for index in range(len(probes)))
        why_not = _why_not(probes, set(own.values())) or _too_noisy(probes, name, places)
        found.append(Ranking(name, probes[0].measures[name].label, None if why_not else places, why_not))
    return found


def _why_not(probes: Sequence[SavedProbe], verdicts: set[str]) -> str | None:
    if spoiled := [probe.name for probe in probes if probe.caveats]:
        return f"{', '.join(spoiled)} did not run cleanly, so probe again"
    if "not_comparable" in verdicts:
        return "the lengths or units differ, so probe each with --standard"
    if "too_few_runs" in verdicts:
        return "a probe has only one run, so give it a larger --budget"
    return None if verdicts.intersection(_DECIDED) else "no difference exceeds the noise"


def _too_noisy(probes: Sequence[SavedProbe], name: str, places: tuple[int, ...]) -> str | None:
    """Nothing beats a probe whose runs differ widely, which must not put it above one with a better median."""
    sign = -1 if probes[0].measures[name].unit == "s" else 1
    merits = [sign * probe.measures[name].runs.median for probe in probes]
    for probe, merit, place in zip(probes, merits, places, strict=True):
        if any(other_merit > merit and other > place for other_merit, other in zip(merits, places, strict=True)):
            return f"the runs of {probe.name} differ too widely, so probe it again"
    return None
