"""Saving, loading and comparing."""

import json
import random

import pytest
from pytest import approx

from phasetop.cli.main import main
from phasetop.monitor.formats.render import plain_report
from phasetop.monitor.formats.stats import Spread
from phasetop.monitor.probe.disturbance import Disturbances
from phasetop.monitor.probe.results.comparison import ProbeMeasure, SavedProbe, compare
from phasetop.monitor.probe.results.ranking import rankings
from phasetop.monitor.probe.saved import NotAProbeFile, SavedProbeError, load, save
from phasetop.monitor.probe.text.as_json import probe_json
from phasetop.monitor.probe.text.comparison import comparison_json, comparison_sections
from phasetop.monitor.probe.text.saved import ranking_json, ranking_sections
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView, HostLoad
from phasetop.monitor.snapshot.server import Snapshot
from tests.monitor.probe.scripted import Scripted


@pytest.fixture(scope="module")
def good():
    return probe_json(Scripted().probe())


def reloaded(value, path):
    save(path, json.dumps(value), overwrite=False)
    return load(path)


def test_a_comparison_names_what_changed(good, tmp_path):
    faster = probe_json(Scripted(decode_tokens_per_s=50.0).probe()) | {"precision": "Q4_K_M", "contended": True}
    comparison = compare(reloaded(good, tmp_path / "a"), reloaded(faster, tmp_path / "b"))
    changes = comparison_json(comparison)["changes"]
    assert (changes["decode_tokens_per_s"]["change"], changes["decode_tokens_per_s"]["verdict"]) == (
        approx(0.25),
        "better",
    )
    assert changes["prefill_tokens_per_s"]["exceeds_noise"] is False
    text = plain_report(comparison_sections(comparison))
    assert "Precision: unknown in A, Q4_K_M in B." in text and "B was contended." in text
    assert "B is better in decode, worst gap." in text
    assert max(map(len, text.splitlines())) < 80


def verdict(before, after, unit="s", sizes=(100, 100)):
    probes = (
        SavedProbe({}, {"it": ProbeMeasure("it", unit, Spread(tuple(runs)), size)})
        for runs, size in zip((before, after), sizes, strict=True)
    )
    return compare(*probes).changes[0].verdict


def test_verdicts():
    assert verdict([1.0, 1.01, 1.02], [1.2, 1.21, 1.22]) == "worse"
    assert verdict([1.0, 1.01, 1.02], [1.2, 1.21, 1.22], unit="tok/s") == "better"
    assert verdict([0.8, 1.0, 1.2], [1.21, 1.25, 1.5]) == "within_noise"
    assert verdict([1.0, 1.0, 1.0], [1.02, 1.02, 1.02]) == "within_noise"
    assert verdict([1.0], [2.0, 2.0]) == "too_few_runs"
    assert verdict([1.0, 1.0], [2.0, 2.0], sizes=(512, 1024)) == "not_comparable"


def test_noise_alone_is_rarely_called_a_change_and_a_real_change_nearly_always():
    chance = random.Random(1)

    def called(gain):
        pairs = ([[chance.gauss(mean, 0.04) for _ in range(3)] for mean in (1, gain)] for _ in range(500))
        return sum(verdict(*pair) != "within_noise" for pair in pairs) / 500

    assert called(1.0) < 0.07 and called(1.25) > 0.95


def test_saving_replaces_only_when_told_to(tmp_path):
    path = tmp_path / "a.json"
    save(path, "first", overwrite=False)
    with pytest.raises(SavedProbeError):
        save(path, "second", overwrite=False)
    assert path.read_text() == "first"
    save(path, "third", overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["third"]


@pytest.mark.parametrize("data", [b"", b"\x1f\x8b\x08\xff", b"[]", b'{"schema": 1}\n{"schema": 1}\n'])
def test_another_kind_of_file_is_told_apart(data, tmp_path):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(NotAProbeFile):
        load(tmp_path / "a")


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda good: json.dumps(good, indent=1)[:500], "cut short"),
        (lambda good: json.dumps(good | {"schema": 2}), "Upgrade"),
        (lambda good: json.dumps(good | {"measures": []}), "damaged"),
        (lambda good: json.dumps(good | {"measures": {"a": {"label": "a", "unit": "s", "runs": [1, "2"]}}}), "damaged"),
        (lambda good: json.dumps(good | {"measures": {"a": {"label": "a", "unit": [], "runs": [1]}}}), "damaged"),
    ],
)
def test_a_damaged_result_is_refused_in_words(good, damage, complaint, tmp_path):
    (tmp_path / "a").write_text(damage(good))
    with pytest.raises(SavedProbeError, match=complaint) as raised:
        load(tmp_path / "a")
    assert not isinstance(raised.value, NotAProbeFile)


def test_text_from_a_file_cannot_drive_the_terminal(good, tmp_path):
    assert reloaded(good | {"model": "a\x1b]0;b\x07"}, tmp_path / "a").setup["model"] == "a]0;b"


def test_a_change_of_flags_is_named_and_flags_that_were_not_seen_are_not_called_the_same(good, tmp_path):
    off = reloaded(good | {"flags": ["-fa off", "-t 4"]}, tmp_path / "off.json")
    on = reloaded(good | {"flags": ["-fa on", "-ctk q8_0", "-t 4"]}, tmp_path / "on.json")
    unseen = reloaded(good, tmp_path / "unseen.json")
    assert "Flags: -fa off in A, -fa on -ctk q8_0 in B." in plain_report(comparison_sections(compare(off, on)))
    assert "flags were not seen" in plain_report(comparison_sections(compare(off, unseen)))


def at_speeds(tmp_path, *speeds, **last_has):
    results = [probe_json(Scripted(decode_tokens_per_s=speed).probe()) for speed in speeds]
    results[-1] |= last_has
    return [reloaded(result, tmp_path / f"{'abcd'[index]}.json") for index, result in enumerate(results)]


def test_probes_are_ranked_by_file_name_and_those_within_the_noise_share_a_place(tmp_path):
    probes = at_speeds(tmp_path, 30.0, 50.0, 40.0, 50.5)
    ranked = rankings(probes)
    text = plain_report(ranking_sections(probes, ranked))

    assert ranking_json(probes, ranked)["rankings"]["decode_tokens_per_s"]["places"] == (4, 1, 3, 1)
    assert "Best in decode: b.json and d.json, within the noise of each other." in text
    assert "cannot be ranked by prefill: no difference exceeds the noise" in text
    assert max(map(len, text.splitlines())) < 80


def test_a_disturbed_probe_is_not_ranked(tmp_path):
    probes = at_speeds(tmp_path, 50.0, 50.0, 30.0, disturbed_by=["make and others kept 3.0 cores busy"])
    assert {each.places for each in rankings(probes)} == {None}
    assert "c.json was disturbed (make and others" in plain_report(ranking_sections(probes, rankings(probes)))
    assert "proves nothing" in " ".join(plain_report(comparison_sections(compare(*probes[1:]))).split())


@pytest.mark.parametrize(
    ("kind", "other_cores", "listed"),
    [("cpu", 1.5, ("other programs kept 1.5 cores busy",)), ("gpu", 1.5, ()), ("cpu", 0.2, ()), ("cpu", None, None)],
)
def test_other_programs_disturb_a_model_on_the_cpu_sooner(kind, other_cores, listed):
    device = DeviceView("key", "name", kind, serving=True, host_load=HostLoad(8, other_cores=other_cores))
    seen = Disturbances()
    for second in range(3):
        seen.add(Snapshot(second, "", "box", "ok", hardware=HardwareView((device,))))
    assert seen.listed() == listed


def test_report_shows_a_saved_probe_again(good, tmp_path, capsys):
    reloaded(good, tmp_path / "a.json")
    assert main(["report", str(tmp_path / "a.json")]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "decode 40.0 tok/s" in text and good["conclusions"][0] in text
    assert main(["report", str(tmp_path / "a.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == good


def test_a_slow_probe_does_not_come_first_by_being_noisy():
    runs = {"fast": (29.5, 29.6, 29.7), "middle": (26.9, 27.0, 27.1), "noisy": (3.0, 23.5, 28.0)}
    probes = [
        SavedProbe({}, {"it": ProbeMeasure("it", "tok/s", Spread(each))}, name=name) for name, each in runs.items()
    ]
    assert [(each.places, "noisy differ" in each.why_not) for each in rankings(probes)] == [(None, True)]
