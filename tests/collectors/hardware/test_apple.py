import sys

import pytest

from phasetop.collectors.hardware.apple import AppleSource, run_command
from tests.collectors.hardware.watching import reasons, watch

REGISTRY = """+-o AGXAcceleratorG15X  <class AGXAcceleratorG15X>
    {
    "PerformanceStatistics" = {"In use system memory (driver)"=0,"Device Utilization %"=88,"In use system memory"=9000}
    "gpu-core-count" = CORES
    }
"""


def mac(chip="Apple M3 Max", cores=30, level=0, ran=None):
    outputs = {
        "sysctl": f"{chip}\n38654705664\n",
        "ioreg": REGISTRY.replace("CORES", str(cores)) if cores else "",
        "notifyutil": f"com.apple.system.thermalpressurelevel {level}\n",
    }

    def run(command):
        name = command[0].rpartition("/")[2]
        if ran is not None:
            ran.append(name)
        return outputs[name]

    return AppleSource(run)


def test_the_gpu_is_read_and_taken_to_serve():
    [gpu] = watch(mac(), pids=(1,)).serving
    assert (gpu.name, gpu.busy_share, gpu.memory_used_bytes) == ("Apple M3 Max", 0.88, 9000)
    assert (gpu.memory_total_bytes, gpu.memory_is_shared, gpu.throttling) == (36 << 30, True, ())


@pytest.mark.parametrize(
    ("chip", "cores", "ceiling"),
    [("M3 Max", 30, 300e9), ("M3 Max", 40, 400e9), ("M3 Max", None, None), ("M2", None, 100e9), ("M9", 12, None)],
)
def test_cores_decide_the_ceiling_where_they_matter(chip, cores, ceiling):
    assert mac(f"Apple {chip}", cores).read(0).devices[0].ceiling_bytes_per_s == ceiling


@pytest.mark.parametrize(
    ("level", "expected"),
    [(1, ("thermal_pressure", "info")), (2, ("thermal", "warning")), (3, ("hardware_thermal", "critical"))],
)
def test_thermal_levels(level, expected):
    assert reasons(watch(mac(level=level)).devices[0]) == [expected]


def test_no_thermal_level_is_no_verdict():
    assert watch(mac(level="failed")).devices[0].throttling is None


def test_commands_are_not_run_on_every_tick_nor_on_an_intel_mac():
    ran = []
    watch(mac(ran=ran), ticks=8)
    assert (ran.count("sysctl"), ran.count("ioreg")) == (1, 2)
    assert mac("Intel(R) Core(TM) i9").read(0).devices == ()


def test_a_command_that_fails_gives_nothing(tmp_path):
    assert run_command([sys.executable, "-S", "-c", "print(7)"]) == "7\n"
    assert run_command([sys.executable, "-S", "-c", "print(7); raise SystemExit(1)"]) == ""
    assert run_command([str(tmp_path / "absent")]) == ""
