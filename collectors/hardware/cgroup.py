"""The limits that a process's control group, or one above it, puts on its CPU time and memory."""

from pathlib import Path, PurePosixPath

from msgspec import Struct

from phasetop.collectors.hardware.kernel_files import read_int, read_pairs, read_text, to_int


class CpuQuota(Struct, frozen=True):
    cores: float
    folder: Path

    def periods(self) -> dict[str, float | None]:
        """How many scheduler periods the group has run in, and in how many it used up its quota."""
        stat = read_pairs(self.folder / "cpu.stat")
        return {name: to_int(stat.get(name, "")) for name in ("nr_periods", "nr_throttled")}


def cpu_quota(root: Path, pid: int) -> CpuQuota | None:
    quotas = []
    for folder in _folders(root, pid, "cpu"):
        quota, _, period = read_text(folder / "cpu.max").partition(" ")
        quota_us = to_int(quota) or read_int(folder / "cpu.cfs_quota_us")
        period_us = to_int(period) or read_int(folder / "cpu.cfs_period_us")
        if quota_us and period_us and quota_us > 0:
            quotas.append(CpuQuota(quota_us / period_us, folder))
    return min(quotas, key=lambda quota: quota.cores, default=None)


def memory_room_bytes(root: Path, pid: int) -> int | None:
    """How much more the process may allocate before it is killed. The page cache gives way, so it does not count."""
    rooms = []
    for folder in _folders(root, pid, "memory"):
        if limit := read_int(folder / "memory.max") or read_int(folder / "memory.limit_in_bytes"):
            stat = read_pairs(folder / "memory.stat")
            rooms.append(limit - (to_int(stat.get("anon") or stat.get("total_rss", "")) or 0))
    return min(rooms, default=None)


def _folders(root: Path, pid: int, controller: str) -> list[Path]:
    """The group and all above it. In a container the mount is the group itself, and the deeper paths do not exist."""
    groups = {}
    for line in read_text(root / f"proc/{pid}/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        groups.update(dict.fromkeys(controllers.split(","), path))
    mount = controller if controller in groups else ""  # version 2 has one tree, listed with no controller
    group = PurePosixPath(groups.get(mount, "..").lstrip("/"))
    if ".." in group.parts:  # outside our cgroup namespace: the limits that we can see are not its limits
        return []
    return [root / "sys/fs/cgroup" / mount / level for level in (group, *group.parents)]
