"""Every key of every JSON output, with a value. The lists in golden/ may grow, and never shrink."""

import json

import pytest
from pytest import approx

from bench import captures
from phasetop.cli.main import main
from phasetop.monitor.diagnosis.summary import DiagnosisSummary
from phasetop.monitor.output import doctor
from phasetop.monitor.output.snapshot_json import snapshot_json
from phasetop.monitor.probe.text.as_json import probe_json
from tests.monitor.probe.scripted import Scripted as ScriptedProbe
from tests.monitor.probe.simulated import Simulated as SimulatedProbe
from tests.monitor.recording.runs import EPOCH_S, Run, Scripted, record_script, sweep
from tests.monitor.requests.watched import Watched

# These map names that vary with the run, so only the mapping itself is a key.
_OPEN_MAPPINGS = {"missing", "unchecked", "failures", "throttled_by_reason_s"}
_OF_THE_WHOLE_SPAN = {"findings", "healthy", "ruled_out", "unchecked", "verdict"}


def leaves(value, path=""):
    """Each key's path, as in `devices[].name`, with its value."""
    if isinstance(value, dict) and path.rpartition(".")[2] not in _OPEN_MAPPINGS:
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for item in value:
            yield from leaves(item, f"{path}[]")
    else:
        yield path, value


def keys_of(*objects):
    """Every key that any of the objects has, with the first value for it that is not empty."""
    found = {}
    for path, value in (leaf for each in objects for leaf in leaves(json.loads(json.dumps(each)))):
        if found.get(path) in (None, [], {}):
            found[path] = value
    parents = {path[:at] for path in found for at, char in enumerate(path) if char in ".["}
    return {path: value for path, value in found.items() if path not in parents}


def beyond_watch(whole):
    """What a report or a diagnosis adds to the keys of `watch`, all of which it must have too."""
    watch = snapshot_json(Scripted().work(2), 0.0)
    assert watch.keys() <= whole.keys()
    return {key: value for key, value in whole.items() if key in _OF_THE_WHOLE_SPAN or key not in watch}


def simulated(scenario, ticks=30):
    run = Run()
    run.simulate(scenario, ticks)
    return [snapshot for (snapshot,) in run.seen]


@pytest.fixture
def printed(capsys):
    def printed(*words):
        main([*map(str, words), "--json"])
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return printed


def record_sweep(path, users):
    def script(server):
        sweep(server, users)
        server.work(8, hot=True)

    record_script(path, script)
    return path


def test_watch(golden, printed, tmp_path):
    snapshots = (
        simulated("thermal-throttling")[-1],
        captures.play("llamacpp/new-mixed")[17],
        captures.play("vllm/data_parallel")[8],
        Watched().through_proxy(),
    )
    with_limits = printed("replay", record_sweep(tmp_path / "a.ptr", (1,)), "--fail-if", "running > 1")
    golden.check_released("watch", keys_of(*(snapshot_json(each, EPOCH_S) for each in snapshots), with_limits))


def test_the_figures_of_watch_are_those_worked_out_on_paper():
    # Each second: 200 tokens from 4 streams, 2 prompts of 300 computed and 100 cached tokens, a quarter in prefill.
    line = snapshot_json(Scripted().work(21, running=4, waiting=3, tokens=200, ttft_s=0.2, requests=2, kv=0.3), 0.0)
    now = {
        "decode_tokens_per_s": 200,
        "prefill_tokens_per_s": 600,
        "prefill_share": 0.25,
        "ttft_mean_s": 0.2,
        "itl_mean_s": 0.02,
        "running": 4,
        "waiting": 3,
        "kv_occupancy": 0.3,
        "cache_hit_rate": 0.25,
    }
    total = {"generated_tokens": 4000, "prompt_tokens_computed": 12_000, "prompt_tokens_cached": 4000, "requests": 40}
    assert {name: line["now"][name] for name in now} == approx(now)
    assert {name: line["total"][name] for name in total} == total
    assert (line["now"]["ttft_p95_s"], line["now"]["itl_p50_s"]) == ((0.1, 0.25), (0.01, 0.025))


def test_doctor(golden):
    first, *later = simulated("queueing")
    visit = DiagnosisSummary(first)
    for snapshot in later:
        visit.add(snapshot)
    report = doctor.Report(visit.summary(), visit.watched_s, visit.was_idle)
    golden.check_released("doctor", keys_of(beyond_watch(doctor.report_json(report, EPOCH_S))))


def test_report(golden, printed, tmp_path):
    report = printed("report", record_sweep(tmp_path / "a.ptr", (1, 2, 4, 8, 16, 32)))
    golden.check_released("report", keys_of(beyond_watch(report)))


def test_compare_of_recordings(golden, printed, tmp_path):
    files = record_sweep(tmp_path / "a.ptr", (2, 4)), record_sweep(tmp_path / "b.ptr", (4, 16))
    comparison = printed("compare", *files)
    assert [comparison.pop("a"), comparison.pop("b")] == [printed("report", file) for file in files]
    golden.check_released("compare-recordings", keys_of(comparison))


def test_probe(golden, seeded):
    result = probe_json(SimulatedProbe().probe("all")) | {"time": "2027-01-15T08:00:00Z"}
    # Streams that start at one instant reach the batch in any order, which moves these figures a little.
    varying = ("concurrency.", "interference.", "measures.", "elapsed_s")
    keys = keys_of(result)
    golden.check_released("probe", keys | {key: type(keys[key]).__name__ for key in keys if key.startswith(varying)})


def test_compare_of_probes(golden, printed, seeded, tmp_path):
    for name, speed in (("a.json", 40.0), ("b.json", 50.0)):
        result = probe_json(ScriptedProbe(decode_tokens_per_s=speed).probe()) | {"time": "2027-01-15T08:00:00Z"}
        (tmp_path / name).write_text(json.dumps(result))
    golden.check_released("compare-probes", keys_of(printed("compare", tmp_path / "a.json", tmp_path / "b.json")))


def test_ceiling(golden, printed):
    ceiling = printed(
        "ceiling", "--model", "Llama-3.1-8B", "--quant", "bf16", "--device", "RTX 4090", "--context", "4k"
    )
    golden.check_released("ceiling", keys_of(ceiling))
    # 32 layers of 8 heads of 128, keys and values, in 2 bytes each.
    assert ceiling["kv_bytes"] == 4096 * 32 * 8 * 128 * 2 * 2
    assert ceiling["decode_tokens_per_s"] == approx(1008e9 / ceiling["step_bytes"], rel=1e-3)
