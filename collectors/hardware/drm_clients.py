"""Which graphics cards a process has open, and how much memory it holds on each, from /proc/PID/fdinfo."""

import os
import re
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from phasetop.collectors.hardware.kernel_files import list_folder, read_pairs

_SIZE = re.compile(r"(\d{1,18}) ?(KiB|MiB|GiB)?")
_SHIFTS = {None: 0, "KiB": 10, "MiB": 20, "GiB": 30}
_OWN_REGIONS, _SYSTEM_REGIONS = ("vram", "vram0", "local0"), ("gtt", "system0")  # amdgpu, xe, i915


class Holding(Struct, frozen=True):
    own_bytes: int | None  # in the card's memory
    system_bytes: int | None


class Client(Struct, frozen=True):
    by_slot: dict[str, Holding]
    uses_rocm: bool  # whose allocations fdinfo may leave out
    complete: bool  # older kernels do not say which card a descriptor is for


def read_client(root: Path, pid: int) -> Client | None:
    """None for a process that we may not look into."""
    folder = f"{root}/proc/{pid}"
    targets = {number: _target(f"{folder}/fd/{number}") for number in list_folder(f"{folder}/fd")}
    if not any(targets.values()):
        return None
    infos = [
        read_pairs(f"{folder}/fdinfo/{number}", ":") for number, to in targets.items() if to.startswith("/dev/dri/")
    ]
    by_slot: defaultdict[str, dict[str | None, dict[str, str]]] = defaultdict(dict)
    for info in infos:
        by_slot[info.get("drm-pdev", "")][info.get("drm-client-id")] = info  # duplicates of one descriptor count once
    holdings = {
        slot: Holding(_held(list(clients.values()), _OWN_REGIONS), _held(list(clients.values()), _SYSTEM_REGIONS))
        for slot, clients in by_slot.items()
    }
    return Client(holdings, uses_rocm="/dev/kfd" in targets.values(), complete="" not in holdings)


def _target(link: str) -> str:
    try:
        return os.readlink(link)  # noqa: PTH115 (a busy server has thousands of descriptors)
    except OSError:
        return ""


def _held(infos: list[dict[str, str]], regions: tuple[str, ...]) -> int | None:
    sizes = []
    for info in infos:
        keys = (f"drm-{measure}-{region}" for measure in ("resident", "memory", "total") for region in regions)
        if size := _SIZE.fullmatch(next((info[key] for key in keys if key in info), "")):
            sizes.append(int(size[1]) << _SHIFTS[size[2]])
    return sum(sizes) if sizes else None
