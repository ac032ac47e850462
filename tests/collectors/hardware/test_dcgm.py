import pytest
from pytest import approx

from phasetop.collectors.hardware.dcgm import DcgmSource
from phasetop.collectors.transport.http import TransportError
from tests.collectors.hardware.fake_exporter import FakeExporter
from tests.collectors.hardware.watching import reasons, watch

BUSY = {"DEV_GPU_UTIL": 90, "DEV_FB_USED": 70000, "DEV_FB_FREE": 11000, "DEV_FB_RESERVED": 559, "DEV_GPU_TEMP": 61}


def scrape(values, gpu=0, extra=""):
    labels = f'gpu="{gpu}",UUID="GPU-{gpu}",modelName="NVIDIA H100 80GB HBM3"{extra}'
    return "".join(f"DCGM_FI_{name}{{{labels}}} {value}\n" for name, value in values.items())


def look(text):
    return watch(DcgmSource(FakeExporter(text)), local=False)


def test_the_gpu_that_holds_a_model_serves_and_pods_are_not_added_up():
    busy = BUSY | {"PROF_DRAM_ACTIVE": 0.5}
    view = look(scrape(busy, 1, ',pod="a"') + scrape(busy, 1, ',pod="b"') + scrape(BUSY | {"DEV_FB_USED": 0}))
    [gpu] = view.serving
    assert (len(view.devices), gpu.index, gpu.busy_share, gpu.memory_total_bytes) == (2, 1, 0.9, 81559 << 20)
    assert (gpu.measured_bytes_per_s, gpu.measured_source) == (1676e9, "DCGM")
    assert gpu.throttling is None and "CLOCKS_EVENT_REASONS" in gpu.throttling_missing


def test_renamed_fields_are_read_and_blanks_are_not():
    text = scrape({"DEV_GPU_UTIL_RATIO": 1, "DEV_GPU_TEMP_CELSIUS": 50, "DEV_MEMORY_TEMP": 0, "DEV_POWER_USAGE": 2**47})
    [gpu] = DcgmSource(FakeExporter(text)).read(0).devices
    assert (gpu.busy_share, gpu.temperature_c, gpu.memory_temperature_c, gpu.power_watts) == (0.01, 50, None, None)


@pytest.mark.parametrize("name", ["DEV_CLOCKS_EVENT_REASONS", "DEV_CLOCK_THROTTLE_REASONS"])
def test_reasons_are_nvmls_bits(name):
    assert reasons(look(scrape(BUSY | {name: 0x48})).devices[0]) == [("hardware_thermal", "critical")]


def test_a_timer_is_spread_over_the_time_between_refreshes():
    exporter = FakeExporter("")

    def refresh_every_30_s(tick):
        exporter.text = scrape(BUSY | {"DEV_THERMAL_VIOLATION": (tick + 25) // 30 * 9e9})

    [gpu] = watch(DcgmSource(exporter), ticks=60, before_tick=refresh_every_30_s).devices
    assert [(one.reason, one.time_share) for one in gpu.throttling] == [("thermal", approx(0.3))]


def test_a_mig_instance_has_its_share():
    used = scrape({"DEV_FB_USED": 30000, "DEV_FB_FREE": 10000, "PROF_DRAM_ACTIVE": 0.5}, extra=',GPU_I_ID="1"')
    empty = scrape({"DEV_FB_USED": 10, "DEV_FB_FREE": 9900}, extra=',GPU_I_ID="9"')
    [gpu] = look(empty + used).serving
    assert (gpu.ceiling_bytes_per_s, gpu.measured_bytes_per_s, gpu.memory_used_bytes) == (1676e9, 838e9, 30000 << 20)


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        (TransportError("gpu-box:9400 refused the connection."), 200, "refused"),
        ("", 401, "HTTP 401"),
        ("<html></html>\n", 200, "web page"),
        ("vllm:num_requests_running 1\n", 200, "no DCGM metrics"),
    ],
)
def test_a_bad_reply_is_a_sentence(text, status, words):
    view = watch(DcgmSource(FakeExporter(text, status)), local=False)
    assert words in view.problems[0] and view.devices == ()
