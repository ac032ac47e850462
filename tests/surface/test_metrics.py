"""Every exported metric, with its labels and a value."""

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from phasetop.monitor.limits.parse import parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.output.exporter import Exporter
from phasetop.monitor.output.snapshot_json import snapshot_json
from tests.surface.test_json import simulated


def samples_of(snapshot, *limits):
    exporter = Exporter()
    exporter.show([snapshot], LimitWatch([parse_limit(text) for text in limits]).check([snapshot]))
    families = text_string_to_metric_families(generate_latest(exporter.registry).decode())
    return [sample for family in families for sample in family.samples]


def test_metrics(golden):
    samples = samples_of(simulated("thermal-throttling")[-1], "running > 1", "itl_p95 > 31ms")
    series = {}
    for sample in samples:
        labels = ",".join(f'{name}="{value}"' for name, value in sorted(sample.labels.items()))
        series[f"{sample.name}{{{labels}}}"] = sample.value
    golden.check_released("metrics", series)


def test_the_metrics_agree_with_the_json():
    snapshot = simulated("thermal-throttling")[-1]
    line = snapshot_json(snapshot, 0.0)
    values = {sample.name.removeprefix("phasetop_"): sample.value for sample in samples_of(snapshot)}
    expected = {
        "prefill_share_ratio": line["now"]["prefill_share"],
        "busy_ratio": line["window"]["busy_share"],
        "bandwidth_bytes_per_second": line["now"]["bandwidth_bytes_per_s"],
        "bandwidth_ceiling_bytes_per_second": line["bandwidth"]["ceiling_bytes_per_s"],
        "bandwidth_utilisation_ratio": line["now"]["bandwidth_utilisation"],
        "ceiling_tokens_per_second": line["bandwidth"]["ceiling_tokens_per_s"],
    }
    assert {name: values[name] for name in expected} == approx(expected, rel=1e-5)
