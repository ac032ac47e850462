import mmap
import os
import sys
import time

import psutil
import pytest
from pytest import approx

from phasetop.collectors.hardware.busy_programs import BusyPrograms
from phasetop.collectors.hardware.cgroup import cpu_quota, memory_room_bytes
from phasetop.collectors.hardware.host import HostSource
from phasetop.collectors.hardware.memory_modules import rated_bandwidth
from phasetop.collectors.hardware.process_load import visible_gpus
from phasetop.collectors.hardware.ram_speed import remember
from tests.collectors.hardware.watching import write_files

CPU = "sys/devices/system/cpu/cpu"


def stat(faults, ticks):
    return f"7 (a) b) c) S 1 7 7 0 -1 0 5 0 {faults} 0 {ticks} {ticks} 0 0 20 0 2 0 1 999 1000 0"


def second_reading(root, before, after):
    source = HostSource(lambda: frozenset({7, 8}), root)
    write_files(root, before)
    source.read(0)
    write_files(root, after)
    return source.read(2).host


def test_a_process_is_read_as_rates(tmp_path):
    before = {
        "proc/7/stat": stat(10, 100),
        "proc/7/status": "Cpus_allowed:\t00000001,0000000e",
        "proc/7/task/7/schedstat": "1 1000000000 1",
        "proc/7/task/9/schedstat": "1 90000000000 1",
        "proc/7/cgroup": "0::/pod/app",
        "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/cpu.max": "150000 100000",
        "sys/fs/cgroup/pod/cpu.stat": "nr_periods 100\nnr_throttled 50",
    }
    after = {
        "proc/7/stat": stat(70, 250),
        "proc/7/task/7/schedstat": "1 2000000000 1",
        "proc/7/task/9/schedstat": "",  # the thread has ended
        "sys/fs/cgroup/pod/cpu.stat": "nr_periods 120\nnr_throttled 65",
    }
    [load] = second_reading(tmp_path, before, after).servers
    assert (load.pid, load.busy_cores, load.waiting_cores, load.major_faults_per_s) == (7, 1.5, 0.5, 30)
    assert (load.allowed_cpus, load.quota_cores, load.quota_hit_share) == (4, 1.5, 0.75)
    assert load.resident_bytes == 1000 * mmap.PAGESIZE


def test_heat_and_paging_are_read_and_a_packages_timer_counts_once(tmp_path):
    def counters(n):
        return {
            **{f"{CPU}{cpu}/thermal_throttle/package_throttle_total_time_ms": 600 * n for cpu in (0, 1)},
            "proc/vmstat": f"a 1\nworkingset_refault_anon 5\nworkingset_refault_file {20 * n}\npswpin {8 * n}",
            "proc/pressure/memory": f"some avg10=0.00 total={500_000 * n}\nfull avg10=0.00 total=1",
        }

    fixed = {
        "proc/cpuinfo": "model name\t: Intel(R) Core(TM)  i7",
        f"{CPU}0/cpufreq/scaling_cur_freq": 800_000,
        f"{CPU}1/cpufreq/scaling_cur_freq": 3_000_000,
        "sys/class/hwmon/hwmon0/name": "nvme",
        "sys/class/hwmon/hwmon0/temp1_input": 99_000,
        "sys/class/hwmon/hwmon1/name": "coretemp",
        "sys/class/hwmon/hwmon1/temp1_input": 96_000,
        "sys/class/hwmon/hwmon1/temp1_crit": 100_000,
    }
    host = second_reading(tmp_path, fixed | counters(1), counters(2))
    assert (host.name, host.clock_hz, host.temperature_c, host.temperature_margin_c) == ("Intel Core i7", 3e9, 96, 4)
    assert (host.thermal_share, host.memory_stall_share) == approx((0.3, 0.25))
    assert (host.swap_in_bytes_per_s, host.reread_bytes_per_s) == (4 * mmap.PAGESIZE, 10 * mmap.PAGESIZE)


def test_a_system_without_these_files_gives_none_and_not_zero(tmp_path):
    host = second_reading(tmp_path, {}, {})
    assert {host.clock_hz, host.temperature_c, host.thermal_share, host.swap_in_bytes_per_s} == {None}
    assert (
        all(each.waiting_cores is None for each in host.servers)
        and 0 < host.memory_used_bytes < host.memory_total_bytes
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_this_very_process_is_read():
    [load] = HostSource(lambda: frozenset({os.getpid()})).read(0).host.servers
    assert load.allowed_cpus == len(os.sched_getaffinity(0)) and 10e6 < load.resident_bytes < 10e9


def test_version_1_limits_are_found_from_inside_a_container(tmp_path):
    files = {
        "proc/7/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
        "proc/8/cgroup": "3:cpu,cpuacct:/../elsewhere",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 200_000,
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100_000,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 1000,
        "sys/fs/cgroup/memory/memory.stat": "total_cache 600\ntotal_rss 300",
    }
    write_files(tmp_path, files)
    assert (cpu_quota(tmp_path, 7).cores, memory_room_bytes(tmp_path, 7), cpu_quota(tmp_path, 8)) == (2, 700, None)
    write_files(tmp_path, {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1})
    assert cpu_quota(tmp_path, 7) is None


def write_modules(root, *places):
    module = {"SIZE": 16 << 30, "CONFIGURED_SPEED_MTS": 5200, "DATA_WIDTH": 64}
    slots = [module | {"BANK_LOCATOR": bank, "LOCATOR": slot} for bank, slot in places] + [{"PRESENT": 0}]
    lines = [f"E:MEMORY_DEVICE_{n}_{key}={value}" for n, slot in enumerate(slots) for key, value in slot.items()]
    write_files(root, {"run/udev/data/+dmi:id": "\n".join(lines)})


def test_rated_bandwidth_counts_channels_and_not_modules(tmp_path):
    write_modules(tmp_path, ("P0 CHANNEL A", "DIMM 0"), ("P0 CHANNEL A", "DIMM 1"), ("P0 CHANNEL B", "DIMM 0"))
    assert rated_bandwidth(tmp_path) == (83.2e9, "rated: 128 bit × 5,200 MT/s")
    write_modules(tmp_path, ("BANK 0", "DIMM 0"), ("BANK 1", "DIMM 1"))
    assert rated_bandwidth(tmp_path) is None


def test_a_measurement_made_meanwhile_becomes_the_ceiling(tmp_path):
    write_modules(tmp_path, ("BANK 0", "ChannelA-DIMM0"))
    source = HostSource(frozenset, tmp_path)
    assert source.read(0).host.ceiling_bytes_per_s == 41.6e9
    remember(35e9)
    host = source.read(60).host
    assert (host.ceiling_bytes_per_s, host.ceiling_source) == (35e9, "measured RAM read")


def test_without_proc_the_servers_cpu_use_comes_from_psutil(tmp_path):
    source = HostSource(lambda: frozenset({os.getpid()}), tmp_path)
    source.read(0.0)
    before_s = time.process_time()
    while time.process_time() - before_s < 0.1:
        pass
    [load] = source.read(0.1).host.servers
    assert (load.busy_cores > 0.5, load.waiting_cores) == (True, None)


@pytest.mark.parametrize(
    ("environment", "visible"),
    [
        ({}, None),
        ({"CUDA_VISIBLE_DEVICES": "1, GPU-ab12"}, ("1", "GPU-ab12")),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, ()),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, None),
        ({"NVIDIA_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "1"}, ("3",)),
    ],
)
def test_the_cards_that_a_process_may_use(environment, visible):
    assert visible_gpus(environment) == visible


def test_a_busy_program_is_named_only_while_the_server_waits_for_cores():
    programs = BusyPrograms()
    assert programs.read(0.0, (), is_contended=False) == ()
    programs.read(1.0, (), is_contended=True)
    before_s = time.process_time()
    while time.process_time() - before_s < 0.1:
        pass
    assert psutil.Process().name() in [each.name for each in programs.read(1.05, (), is_contended=True)]
