import copy
import gzip
import json
import random
import tracemalloc
import typing
import zlib
from pathlib import Path

import pytest
from msgspec import Struct

from phasetop.collectors.readings.engine import EngineReading
from phasetop.monitor.formats.render import plain_report
from phasetop.monitor.recording import codec, packer
from phasetop.monitor.recording.format import MAX_LINE_BYTES, STANDING, TYPES, RecordingError
from phasetop.monitor.recording.playback import Playback
from phasetop.monitor.recording.reader import NotARecording, Recording
from phasetop.monitor.recording.rerun import moments
from phasetop.monitor.recording.series import Series
from phasetop.monitor.report.summary import RunReport
from phasetop.monitor.report.text.as_json import report_json
from phasetop.monitor.report.text.page import report_html
from phasetop.monitor.report.text.sections import report_sections
from tests.monitor.recording.runs import lines_of, record_script, replayed, write_lines

VERSION_1 = Path(__file__).with_name("version-1.ptr")  # never write it again: it stands for the files that users have

RETIRED: set[tuple[str, str]] = set()  # class and field: stored by version 1, and dropped on purpose since


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Six ticks, in two segments."""
    path = tmp_path_factory.mktemp("reader") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packer, "SEGMENT_TICKS", 3)
        return path, record_script(path, lambda server: server.work(6))


def ticks_in(data, tmp_path):
    (tmp_path / "file").write_bytes(data)
    try:
        recording = Recording(tmp_path / "file")
    except RecordingError:
        return [], "refused"
    return list(recording.ticks()), recording.notice


def test_version_1_is_still_read():
    everything = replayed(VERSION_1)
    box, other = everything[-1]

    assert (len(everything), Recording(VERSION_1).notice) == (127, None)
    assert (box.name, other.name, box.restarts, box.probe.decode_tokens_per_s) == ("box", "other", 1, 50)
    assert box.total.generated_tokens == 99 * 200 + 20 * 400 + 5 * 200
    assert box.total.ttft.mean_s == pytest.approx(0.2)
    assert box.shape.parameters == pytest.approx(8.03e9, rel=0.01)
    assert [(point.time_s, point.marker) for point in box.history if point.marker] == [(101, "more users")]


def test_no_type_or_field_of_version_1_has_been_renamed():
    def check(hint, raw):
        if hasattr(hint, "__struct_fields__") and isinstance(raw, dict):
            hints = typing.get_type_hints(hint)
            lost = {(hint.__name__, name) for name in raw.keys() - hints.keys()}
            assert lost <= RETIRED, "A renamed field would be lost from old recordings. List a removed one as retired."
            for name in raw.keys() & hints.keys():
                check(hints[name], raw[name])
        for part in typing.get_args(hint):
            for item in raw if isinstance(raw, list) and typing.get_origin(hint) is tuple else [raw]:
                check(part, item)

    for event in (event for line in lines_of(VERSION_1) for event in line.get("events", ())):
        check(TYPES[event["type"]], event["fields"])


class LaterCounters(Struct, frozen=True):
    generated_tokens: float | None = None
    novel: float = 7.0


class LaterReplica(Struct, frozen=True):
    counters: LaterCounters
    novel: tuple[LaterCounters, ...] = ()


class LaterReading(Struct, frozen=True):
    """As a later release might have it: most fields gone at each depth, and new ones with defaults."""

    time_s: float
    replicas: tuple[LaterReplica, ...] = ()
    novel: str | None = None


def test_version_1_is_read_into_classes_that_have_gained_and_lost_fields():
    events = (event for line in lines_of(VERSION_1) for event in line.get("events", ()))
    stored = [event["fields"] for event in events if (event["target"], event["type"]) == (0, "EngineReading")]
    entries = (entry for tick in Recording(VERSION_1).ticks() for entry in tick.entries)
    today = [value for index, value in entries if index == 0 and isinstance(value, EngineReading)]

    later = None
    for fields, reading in zip(stored, today, strict=True):
        later = codec.decode(LaterReading, fields, later)
        replicas = tuple(LaterReplica(LaterCounters(each.counters.generated_tokens)) for each in reading.replicas)
        assert later == LaterReading(reading.time_s, replicas)
    assert later.replicas[0].counters.generated_tokens > 0


@pytest.mark.parametrize("kind", TYPES.values())
def test_every_field_has_a_type_that_can_be_stored(kind):
    with pytest.raises(ValueError, match="wrong kind"):  # building the decoder would have raised something else
        codec.decode(kind, [])


def test_a_file_cut_at_any_byte_opens_up_to_the_cut(short, tmp_path):
    data = short[0].read_bytes()
    whole, counts = list(Recording(short[0]).ticks()), []
    for size in {*range(0, len(data), 7), *range(len(data) - 30, len(data)), Recording(short[0]).bookmarks[1].offset}:
        ticks, notice = ticks_in(data[:size], tmp_path)
        assert ticks == whole[: len(ticks)]
        assert "cut off" in notice or not ticks
        counts.append((size, len(ticks)))

    in_order = [count for _, count in sorted(counts)]
    assert in_order == sorted(in_order)
    assert set(in_order) == set(range(7))


def readings(tick):
    """The first tick after some damage also names the targets again."""
    return tick.time_s, [value for _, value in tick.entries if not isinstance(value, STANDING)]


def test_a_damaged_segment_costs_that_segment_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "SEGMENT_TICKS", 3)
    record_script(tmp_path / "run", lambda server: server.work(12))
    data, second = bytearray((tmp_path / "run").read_bytes()), Recording(tmp_path / "run").bookmarks[1].offset
    data[second + 12 : second + 40] = bytes(28)
    ticks, notice = ticks_in(data, tmp_path)

    assert [tick.time_s for tick in ticks] == [1, 2, 3, 7, 8, 9, 10, 11, 12]
    assert "damaged" in notice


def test_a_changed_byte_never_gives_a_changed_reading(short, tmp_path):
    data, whole, chance = short[0].read_bytes(), list(Recording(short[0]).ticks()), random.Random(1)
    shortened = 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        ticks, notice = ticks_in(damaged, tmp_path)
        assert all(readings(tick) in map(readings, whole) for tick in ticks)
        assert notice or ticks == whole
        shortened += len(ticks) < len(whole)
    assert shortened > 200


ODD_VALUES = (None, True, -1, 0, 1e-320, 1e39, 10**400, float("nan"), "", "\x1b[2J\u202e", [], {}, [[]], [{}], [3, 1])


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in ((value, key), *places(value[key]))]


@pytest.mark.parametrize("seed", range(4))
def test_any_values_give_a_report_or_a_refusal(seed, tmp_path):
    chance, original, reported = random.Random(seed), lines_of(VERSION_1)[:5], 0
    for _ in range(60):
        lines = copy.deepcopy(original)
        for event in lines[1]["events"]:
            (event["fields"].get("shape") or {}).get("layers", [])[1:] = []
        holder, key = chance.choice(places(chance.choice(lines)))
        holder[key] = chance.choice(ODD_VALUES)
        report = RunReport()
        try:
            for moment in moments(Series(write_lines(tmp_path / "file", lines))):
                report.add(moment.snapshots, moment.unix_time_s)
        except RecordingError:
            continue
        json.dumps([report_json(target) for target in report.targets], allow_nan=False)
        text = plain_report(report_sections(report.targets)) + report_html(report.targets)
        assert text.replace("\n", "").isprintable()
        reported += 1
    assert reported > 20


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"hello\n",
        b"\0" * 999,
        b'{"kind": "probe"}',
        gzip.compress(b"a,b\n1,2\n"),
        gzip.compress(b"[" * 99_999 + b"\n"),
    ],
    ids=range(6),
)
def test_any_other_file_is_refused(data, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(NotARecording, match="--record"):
        Playback(Series(tmp_path / "file"))


def test_a_folder_and_a_missing_file_are_refused(tmp_path):
    with pytest.raises(RecordingError, match="is not a file"):
        Recording(tmp_path)
    with pytest.raises(RecordingError, match="No such file"):
        Recording(tmp_path / "absent")


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(RecordingError, match=r"version 2 .* Upgrade"):
        Recording(write_lines(tmp_path / "file", [{"format": "phasetop-recording", "version": 2}, "anything"]))


def test_fields_and_events_from_a_later_phasetop_are_passed_over_and_absent_ones_take_defaults(short, tmp_path):
    lines = lines_of(short[0])[:4]
    for line in lines[1:]:
        for event in line["events"]:
            event["fields"]["novel"] = {"a": [1]}
            event["fields"].pop("quirks", None)
        line["events"].append({"target": 0, "type": "Novel", "fields": 3})
    assert replayed(write_lines(tmp_path / "file", lines)) == short[1].seen[:3]


def test_a_second_recording_after_the_first_is_not_taken_for_more_of_it(short, tmp_path):
    ticks, notice = ticks_in(short[0].read_bytes() * 2, tmp_path)
    assert len(ticks) == 6
    assert "more follows its end" in notice


def test_playback_ends_where_the_damage_begins(short, tmp_path):
    lines = lines_of(short[0])[:4]
    lines[3]["events"][0]["fields"]["status"] = "elated"
    player = Playback(Series(write_lines(tmp_path / "file", lines)))
    assert player.seek(3) == short[1].seen[1]
    assert (player.end_s, player.position_s) == (2, 2)
    assert "damaged" in player.notice


def test_a_file_that_unpacks_to_gigabytes_is_refused_in_bounded_memory(tmp_path):
    deflater = zlib.compressobj(wbits=31)
    head = deflater.compress(b'{"format":"phasetop-recording","version":1}\n') + deflater.flush(zlib.Z_FULL_FLUSH)
    megabyte = deflater.compress(b" " * (1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "file").write_bytes(head + megabyte * 4000)
    tracemalloc.start()
    with pytest.raises(RecordingError, match="damaged"):
        Recording(tmp_path / "file")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6


def test_a_line_over_the_limit_ends_the_recording(short, tmp_path):
    lines = lines_of(short[0])[:4]
    lines[2]["padding"] = " " * MAX_LINE_BYTES
    recording = Recording(write_lines(tmp_path / "file", lines))
    assert len(list(recording.ticks())) == 1
    assert "over 8 MiB" in recording.notice
