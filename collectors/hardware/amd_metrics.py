"""The throttle state in amdgpu's binary `gpu_metrics` file. Everything else in it is also in plain files."""

import struct

from msgspec import Struct, field

_HEADER = struct.Struct("<HBB")  # size, format, content
# Only these versions have flags that mean the same on every chip.
_FLAGS_OFFSET = {(1, 3): 112, (2, 2): 120, (2, 3): 120, (2, 4): 120}
_HOTSPOT = 1 << 36
_FLAG_GROUPS = {
    "power_cap": 0xFF,
    "current_limit": 0xFF << 16,
    "thermal": (0xFFFF << 32) & ~_HOTSPOT,
    "hotspot_thermal": _HOTSPOT,
}
_RESIDENCY_VERSION, _RESIDENCY_OFFSET = (3, 0), 228
_RESIDENCY_NAMES = ("prochot", "spl", "fppt", "sppt", "thm_core", "thm_gfx", "thm_soc")
# thm_core is left out: it is the CPU's.
RESIDENCY_REASONS = {
    "prochot": "thermal",
    "spl": "power_cap",
    "fppt": "power_cap",
    "sppt": "power_cap",
    "thm_gfx": "thermal",
    "thm_soc": "thermal",
}


class GpuMetrics(Struct, frozen=True):
    is_apu: bool = False
    reasons: frozenset[str] | None = None
    residency: dict[str, float | None] = field(default_factory=dict)  # counters that rise while a limit is in force


def parse_gpu_metrics(data: bytes) -> GpuMetrics:
    if len(data) < _HEADER.size:
        return GpuMetrics()
    size, *version = _HEADER.unpack_from(data)
    data, is_apu = data[:size], version[0] in (2, 3)
    if offset := _FLAGS_OFFSET.get((version[0], version[1])):
        flags = _unsigned(data, offset, 8)
        if flags is not None:
            return GpuMetrics(is_apu, frozenset(reason for reason, bits in _FLAG_GROUPS.items() if flags & bits))
    if tuple(version) == _RESIDENCY_VERSION:
        counts = {name: _unsigned(data, _RESIDENCY_OFFSET + 4 * at, 4) for at, name in enumerate(_RESIDENCY_NAMES)}
        return GpuMetrics(is_apu, residency={name: counts[name] for name in RESIDENCY_REASONS})
    return GpuMetrics(is_apu)


def _unsigned(data: bytes, offset: int, size: int) -> int | None:
    raw = data[offset : offset + size]
    return None if len(raw) < size or raw == b"\xff" * size else int.from_bytes(raw, "little")
