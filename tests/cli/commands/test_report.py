"""`report`, `compare` and `replay`, on recordings of scripted servers."""

import json
import random
import time
from html.parser import HTMLParser

import pytest

from phasetop.cli.commands import report as report_command
from phasetop.cli.main import main
from phasetop.monitor.output.snapshot_json import snapshot_json
from phasetop.monitor.pipeline import Marker
from phasetop.monitor.probe.text.as_json import KIND, SCHEMA
from tests.monitor.recording.runs import EPOCH_S, Scripted, lines_of, record_script, sweep, write_lines

HOSTILE = "<img src=x onerror=alert(1)> [a](http:b) | *c* \x1b[2J\u202e"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "sweep"
    return path, record_script(path, sweep)


@pytest.fixture
def phasetop(capsys):
    def call(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_json_has_the_total_of_the_live_run_and_the_saturation_point(swept, phasetop):
    status, out, err = phasetop("report", swept[0], "--json")
    report = json.loads(out)
    live = json.loads(json.dumps(snapshot_json(swept[1].seen[-1][0], EPOCH_S + 36)))

    assert (status, err) == (0, "")
    assert (report["total"], report["time"]) == (live["total"], live["time"])
    assert report["report"]["saturation"]["concurrency"] == 8
    assert "queueing" in [finding["id"] for finding in report["findings"]]
    assert "queueing" in [event["id"] for event in report["report"]["timeline"]]


def test_the_text_fits_80_columns_and_names_the_knee(swept, phasetop):
    _, out, _ = phasetop("report", swept[0])
    assert max(map(len, out.splitlines())) <= 80
    assert "saturated at about 8 in flight, with 400 tok/s" in " ".join(out.split())
    assert "TTFT went from 200 ms to 5.00 s" in " ".join(out.split())


def test_the_page_has_charts_and_needs_nothing_else(swept, phasetop):
    _, out, _ = phasetop("report", swept[0], "--html")
    page = Page(out)
    assert page.tags.count("svg") == 12
    assert "prefill 25%decode 75%" in page.text
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert "url(" not in out
    assert out.isascii()


def test_text_from_a_file_stays_text_in_every_output(tmp_path, phasetop):
    def script(server):
        server.run.post(0, Marker(0.5, HOSTILE))
        server.work(4)
        Scripted(server.run, "second").work(3)

    path = tmp_path / "run"
    record_script(path, script, name=HOSTILE, model=HOSTILE)
    outputs = {form: phasetop("report", path, form)[1] for form in ("--json", "--markdown", "--html", "--debug")}
    others = phasetop("replay", path)[1] + phasetop("compare", path, path)[1]

    assert all(text.replace("\n", "").isprintable() for text in (*outputs.values(), others))
    assert "<img src=x" in Page(outputs["--html"]).text
    assert "onerror" not in Page(outputs["--html"]).attributes
    assert r"\<img src=x onerror=alert(1)\> \[a\](http:b) \| \*c\*" in outputs["--markdown"]
    assert "<img" not in outputs["--markdown"].replace(r"\<", "")
    assert len(outputs["--json"].splitlines()) == 2


@pytest.mark.parametrize("form", ["--debug", "--json", "--markdown", "--html"])
def test_a_server_that_never_answered_is_reported_with_the_reason(form, tmp_path, phasetop):
    record_script(tmp_path / "run", lambda server: server.go_down(3))
    status, out, _ = phasetop("report", tmp_path / "run", form)
    assert status == 0
    assert "It refused." in out


def test_a_cut_recording_is_reported_with_a_notice(swept, tmp_path, phasetop):
    write_lines(tmp_path / "cut", lines_of(swept[0])[:7])
    status, out, err = phasetop("report", tmp_path / "cut", "--json")
    assert (status, json.loads(out)["total"]["generated_tokens"]) == (0, 250)
    assert "cut off" in err


@pytest.mark.parametrize("command", ["report", "replay", "compare"])
def test_another_kind_of_file_is_refused_in_one_line(command, tmp_path, phasetop):
    (tmp_path / "notes").write_text("hello")
    status, out, err = phasetop(command, *[tmp_path / "notes"] * (2 if command == "compare" else 1))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "recording" in err


def test_output_replaces_a_file_only_when_asked_and_never_the_recording(swept, tmp_path, phasetop):
    page = tmp_path / "page.html"
    page.write_text("precious")
    assert phasetop("report", swept[0], "--html", "-o", page)[0] == 2
    assert page.read_text() == "precious"
    assert phasetop("report", swept[0], "--html", "-o", page, "--overwrite") == (0, "", "")
    assert page.read_text().startswith("<!doctype html>")
    assert "the recording itself" in phasetop("report", swept[0], "-o", swept[0], "--overwrite")[2]


def test_replay_prints_what_watch_did_and_can_judge_limits_afterwards(swept, phasetop):
    status, out, err = phasetop("replay", swept[0], "--json", "--fail-if", "waiting > 10 for 3s")
    lines = [json.loads(line) for line in out.splitlines()]

    assert [line["now"]["waiting"] for line in lines] == [snapshot.waiting for (snapshot,) in swept[1].seen]
    assert [bool(line["limits"]) for line in lines] == [False] * 33 + [True] * 3
    assert (status, err) == (1, "phasetop: Limit 'waiting > 10 for 3s' is broken on box: 24\n")


def test_compare_says_what_changed(swept, tmp_path, phasetop):
    record_script(tmp_path / "light", lambda server: sweep(server, (1, 2)))
    change = json.loads(phasetop("compare", tmp_path / "light", swept[0], "--json")[1])
    text = " ".join(phasetop("compare", tmp_path / "light", swept[0])[1].split())

    assert change["changes"]["ttft_mean_s"]["verdict"] == "worse"
    assert [level["b"]["decode_tokens_per_s"] for level in change["concurrency"]] == [50, 100]
    assert "The load differed" in text
    assert "B saturated at about 8" in text


def test_compare_takes_two_saved_probes_but_not_one_of_each(swept, tmp_path, phasetop):
    for name, runs in (("a", [50, 51, 52]), ("b", [100, 101, 102])):
        measures = {"decode_tokens_per_s": {"label": "decode", "unit": "tok/s", "runs": runs}}
        (tmp_path / name).write_text(json.dumps({"kind": KIND, "schema": SCHEMA, "measures": measures}))

    assert "better in decode" in phasetop("compare", tmp_path / "a", tmp_path / "b")[1]
    status, _, err = phasetop("compare", tmp_path / "a", swept[0])
    assert (status, "two of one kind" in err) == (2, True)


@pytest.mark.parametrize(("limit", "status"), [("waiting > 20", 1), ("waiting > 30", 0), ("ttft > 1s overall", 1)])
def test_a_limit_fails_a_report(swept, phasetop, limit, status):
    assert phasetop("report", swept[0], "--fail-if", limit, "--fail-if", "unchecked")[0] == status


def test_a_limit_does_not_pass_over_a_damaged_part(swept, phasetop, tmp_path):
    lines = lines_of(swept[0])
    lines[9]["events"][0]["fields"]["status"] = "elated"
    status, _, err = phasetop(
        "report", write_lines(tmp_path / "file", lines), "--fail-if", "down", "--fail-if", "unchecked"
    )
    assert (status, "damaged" in err) == (1, True)


def test_a_regression_fails_a_comparison_and_a_gain_does_not(phasetop, tmp_path):
    for name, tokens in (("fast", 200), ("slow", 150)):
        record_script(
            tmp_path / name, lambda server, tokens=tokens: server.work(9, tokens=tokens, requests=tokens // 50)
        )
    fast, slow = tmp_path / "fast", tmp_path / "slow"
    statuses = [
        phasetop("compare", *pair, "--fail-if", "worse")[0] for pair in ((fast, slow), (slow, fast), (fast, fast))
    ]
    assert statuses == [1, 0, 0]


def test_from_and_to_take_times_of_day(swept, phasetop):
    since, until = (time.strftime("%H:%M:%S", time.localtime(EPOCH_S + second)) for second in (7, 12))
    report = json.loads(phasetop("report", swept[0], "--from", since, "--to", until, "--json")[1])
    assert (report["report"]["duration_s"], report["total"]["generated_tokens"]) == (5, 500)
    assert phasetop("report", swept[0], "--from", "3 o'clock")[0] == 2


@pytest.mark.parametrize("number", [1e308, -1e308, 5e-324, 10**400])
def test_extreme_numbers_in_a_recording_give_valid_json_or_a_plain_refusal(swept, phasetop, tmp_path, number):
    def with_extreme(value, chance):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            changed = {key: with_extreme(item, chance) for key, item in items}
            return changed if isinstance(value, dict) else list(changed.values())
        return number if isinstance(value, float) and chance.random() < 0.03 else value

    for seed in range(8):
        path = write_lines(tmp_path / "file", with_extreme(lines_of(swept[0])[:12], random.Random(seed)))
        status, out, err = phasetop("report", path, "--json", "--debug")
        assert json.loads(out)["schema"] == 1 if status == 0 else (status, err.count("\n")) == (2, 1)


def test_a_long_recording_is_thinned_and_keeps_its_totals_peaks_and_events(phasetop, tmp_path, monkeypatch):
    def night(server):
        server.work(70)
        server.work(1, waiting=9, kv=0.8)
        server.work(40)
        server.go_down(2)
        server.work(33)
        server.rest(27)
        server.restart()
        server.work(50, tokens=100)

    record_script(tmp_path / "night", night)
    monkeypatch.setattr(report_command, "_MOST_WHOLE_TICKS", 100)
    monkeypatch.setattr(report_command, "_ENOUGH_TICKS", 10)
    thin, whole = (
        json.loads(phasetop("report", tmp_path / "night", "--json", *more)[1]) for more in ([], ["--every-tick"])
    )

    for name in ("busy_s", "decode_tokens_per_s", "peak_waiting", "peak_kv_occupancy", "timeline"):
        assert thin["report"][name] == whole["report"][name], name
    spans = {"span_s": None, "busy_share": None}  # these count a short outage differently
    assert thin["total"] | spans == whole["total"] | spans
    assert thin["report"]["energy_j"] == pytest.approx(whole["report"]["energy_j"], rel=0.01)
    assert ("22 readings were read as one" in thin["report"]["caveats"][0], whole["report"]["caveats"]) == (True, [])
