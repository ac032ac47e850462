"""The device table: memory, bandwidth and peak compute by name or PCI id.

Where one name has several rows, the first in `devices.csv` is what people usually mean by it.
"""

import csv
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from importlib.resources import files

from msgspec import Struct

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceSpec
from phasetop.collectors.readings.records import replace

TABLE_SOURCE = "device table"

_BRANDING = re.compile(
    r"\((r|tm)\)|nvidia|geforce|rtx|tesla|jetson|radeon|instinct|intel|apple|graphics|edition|generation"
    r"|(?<![a-z])(amd|rx|arc|gpu|cores?)(?![a-z])"
)
# What stands beside a chip's name: the driver's remarks, and the computer that it is in.
_ASIDES = re.compile(
    r"\((radv|llvm|drm|radeonsi|gfx|navi|mesa|dg2|bmg|rev |uuid)[^)]*\)|/pcie/sse2|\bgfx\d+\w?"
    r"|\b(macbook( ?(air|pro))?|mac ?(mini|studio|pro)|imac|mac|mb[ap]|with|ram|1[3-6][ -]?inch)\b|\b1[3-6]\""
)
_SPELLINGS = (
    (re.compile(r"mobile|notebook"), "laptop"),
    (re.compile(r"(sxm|hbm)(\de?)?"), r"\1 "),
    (re.compile(r"(?<![a-z\d])(\d+) ?(gib|gb|g)\b"), r"\1gb"),
)
_WORD = re.compile(r"\d+gb|gddr\dx?|[a-z]+|\d+")
# Words that pick among a product's variants. Any other word ("ti", "laptop", "max") makes it another product.
_QUALIFIER = re.compile(r"\d+gb|sxm|pcie|hbm|blackwell|workstation")
_PLUS = re.compile(r"(?<!max)\+|\band\b", re.IGNORECASE)  # "Ryzen AI Max+ 395" is one device
_COUNT_WORDS = {"dual": 2, "two": 2, "triple": 3, "quad": 4}
_COUNTED = re.compile(
    rf"(?:(?P<before>\d{{1,2}}) ?[x×*] ?|(?P<word>{'|'.join(_COUNT_WORDS)}) )?(?P<name>.*?)"
    r"(?:(?:(?<![a-z])| )[x×*] ?(?P<after>\d{1,2}))?",
    re.IGNORECASE | re.DOTALL,
)
_SAME_BANDWIDTH = 1.01
_MEMORY_TOLERANCE = 0.2  # drivers report less than the nominal size


class UnknownDevice(Exception):
    """The name is not in the table."""


class Row(Struct, frozen=True):
    spec: DeviceSpec
    product: str  # the name without its variant
    shared_memory: bool
    pci_ids: tuple[str, ...]  # vendor:device, or vendor:device:revision
    spellings: tuple[frozenset[str], ...]  # a name must hold all the words of one of these
    optional_words: frozenset[str]

    def answers_to(self, words: frozenset[str]) -> bool:
        return any(needed <= words <= needed | self.optional_words for needed in self.spellings)


def find_device(name: str) -> DeviceSpec:
    """The device that a user means by `name`."""
    return find_row(name).spec


def find_row(name: str) -> Row:
    """A device that shares the machine's RAM is sold in many sizes, so its row takes the one in the name."""
    words = _words(_ASIDES.sub(" ", name[:300].lower()))
    sizes = {word for word in words if word.endswith("gb") and word[:-2].isdecimal()}
    for wanted, only_shared in ((words, False), (words - sizes, True)):
        for row in rows():
            if row.answers_to(wanted) and (row.shared_memory or not only_shared):
                gib = max((int(word[:-2]) for word in sizes), default=0) if row.shared_memory else 0
                return replace(row, spec=replace(row.spec, memory_bytes=gib << 30 or row.spec.memory_bytes))
    close = _suggestions(words)
    hint = f"Did you mean {' or '.join(close)}?" if close else "Names look like 'RTX 4090', 'H100' or 'M3 Max'."
    raise UnknownDevice(
        f"The device table has no '{plain_text(name, 60)}'. {hint} For any other device, give --bandwidth in GB/s."
    )


def find_rows(text: str) -> list[Row]:
    """The devices of one machine, as in `2x3090` or `3090+3060`."""
    found: list[Row] = []
    for part in _PLUS.split(text[:300]):
        counted = _COUNTED.fullmatch(part.strip())
        assert counted is not None
        count = counted["before"] or counted["after"] or _COUNT_WORDS.get((counted["word"] or "").lower(), 1)
        found += [find_row(counted["name"])] * max(int(count), 1)
    return found


def row_for_name(name: str, memory_bytes: int | None = None) -> Row | None:
    """The row for a name that a driver reports, or None if it could be one of several with different bandwidths."""
    words = _words(name)
    matches = [row for row in rows() if row.answers_to(words)]
    return _settle([row for row in matches if _words(row.product) == words] or matches, memory_bytes)


def row_for_pci(pci_id: str, revision: str | None, memory_bytes: int | None = None) -> Row | None:
    """The row for a card that sysfs gives no name for. AMD sells one chip as several cards, told apart by revision."""

    def fits(listed: str) -> bool:
        return listed.startswith(pci_id) if revision is None else listed in (pci_id, f"{pci_id}:{revision}")

    return _settle([row for row in rows() if any(map(fits, row.pci_ids))], memory_bytes)


@cache
def rows() -> tuple[Row, ...]:
    text = files("phasetop.collectors.hardware").joinpath("devices.csv").read_text(encoding="utf-8")
    return tuple(_row(cells) for cells in csv.DictReader(text.splitlines()))


def _row(cells: dict[str, str]) -> Row:
    name, variant, memory_gib = cells["name"], cells["variant"], cells["memory_gib"]
    spellings = [_words(spelling) for spelling in (name, *cells["aliases"].split("|")) if spelling]
    qualifiers = frozenset(word for word in spellings[0] if _QUALIFIER.fullmatch(word))
    return Row(
        spec=DeviceSpec(
            name=f"{name} ({variant})" if variant else name,
            memory_bytes=int(memory_gib) << 30 if memory_gib else None,
            ceiling_bytes_per_s=float(cells["bandwidth_gb_per_s"]) * 1e9,
            peak_flops_per_s=float(cells["dense_tflops"]) * 1e12 if cells["dense_tflops"] else None,
            hardware_class=cells["hardware_class"] or None,
            source=cells["bandwidth_source"],
        ),
        product=name,
        shared_memory=bool(cells["shared_memory"]),
        pci_ids=tuple(cells["pci_ids"].split()),
        spellings=tuple(words - qualifiers for words in spellings),
        optional_words=qualifiers | _words(variant) | {f"{memory_gib}gb"},
    )


def _words(name: str) -> frozenset[str]:
    text = _BRANDING.sub(" ", name.lower().replace("_", " "))
    for pattern, spelling in _SPELLINGS:
        text = pattern.sub(spelling, text)
    return frozenset(_WORD.findall(text))


def _settle(candidates: Sequence[Row], memory_bytes: int | None) -> Row | None:
    if len(candidates) > 1 and memory_bytes:
        gaps = [abs(memory_bytes / (row.spec.memory_bytes or memory_bytes) - 1) for row in candidates]
        candidates = [row for row, gap in zip(candidates, gaps, strict=True) if gap == min(gaps) < _MEMORY_TOLERANCE]
    speeds = [row.spec.ceiling_bytes_per_s for row in candidates]
    if not speeds or max(speeds) > _SAME_BANDWIDTH * min(speeds):
        return None
    first = candidates[0]
    if len({row.spec.peak_flops_per_s for row in candidates}) == 1:
        return first
    # The bandwidth is certain although the exact product is not.
    products = " or ".join(dict.fromkeys(row.product for row in candidates))
    return replace(first, product=products, spec=replace(first.spec, name=products, peak_flops_per_s=None))


def _suggestions(words: frozenset[str]) -> list[str]:
    def likeness(spelling: frozenset[str]) -> float:
        matcher = SequenceMatcher(None, " ".join(sorted(words))[:100], " ".join(sorted(spelling)))
        return (matcher.ratio() + matcher.quick_ratio()) / 2  # the second forgives swapped characters

    scored = [(max(map(likeness, row.spellings)), row.product) for row in rows()]
    scored.sort(key=lambda pair: -pair[0])
    return list(dict.fromkeys(product for score, product in scored if score >= 0.5))[:3]
