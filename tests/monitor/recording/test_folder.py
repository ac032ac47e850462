"""A folder as a flight recorder."""

import errno
import gzip
import io
import sys

import pytest

from phasetop.monitor.recording import folder
from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.recorder import Recorder
from phasetop.monitor.recording.rerun import moments
from phasetop.monitor.recording.series import Series
from tests.monitor.recording.runs import EPOCH_S, Run, Scripted, replayed

DAY_S = 86_400


def record(path, began_s, seconds, name="box", **options):
    """One start of phasetop, after a start of the machine. EPOCH_S is a full hour."""
    run = Run(epoch_s=EPOCH_S + began_s)
    recorder = run.record(path, **options)
    Scripted(run, name).work(seconds)
    recorder.close()
    return run


def names(path):
    return sorted(each.name for each in path.iterdir())


def seconds_in(series):
    return [round(moment.unix_time_s - EPOCH_S) for moment in moments(series)]


def test_each_hour_has_a_file_that_opens_alone_and_together_they_are_the_run(tmp_path):
    run = record(tmp_path, 3595, 10)

    assert names(tmp_path) == ["phasetop-20270115T085956Z.ptr", "phasetop-20270115T090000Z.ptr"]
    assert replayed(tmp_path) == run.seen
    assert [len(replayed(tmp_path / name)) for name in names(tmp_path)] == [4, 6]


def test_a_restart_adds_a_file_and_a_kill_loses_nothing(tmp_path):
    record(tmp_path, 0, 5)
    (killed,) = tmp_path.iterdir()
    killed.write_bytes(killed.read_bytes()[:-12])  # its ending
    record(tmp_path, 60, 5)

    series = Series(tmp_path)
    assert seconds_in(series) == [1, 2, 3, 4, 5, 61, 62, 63, 64, 65]
    assert (series.notice, series.is_damaged) == (None, False)
    assert [len(snapshots) for snapshots in replayed(tmp_path)] == [1] * 10


def test_two_starts_in_one_second_both_keep_their_files(tmp_path):
    record(tmp_path, 0, 1)
    record(tmp_path, 0, 1)
    assert len(names(tmp_path)) == 2


def test_a_server_that_a_later_start_does_not_watch_is_gone_and_not_down(tmp_path):
    record(tmp_path, 0, 3, name="old")
    record(tmp_path, 60, 3, name="new")
    assert [each.name for each in replayed(tmp_path)[-1]] == ["new"]


def test_a_span_reads_across_files_and_opens_no_others(tmp_path):
    record(tmp_path, -2 * DAY_S, 2)
    next(tmp_path.iterdir()).write_text("damaged")
    record(tmp_path, 3595, 10)

    series = Series(tmp_path, EPOCH_S + 3598, EPOCH_S + 3602)
    assert (seconds_in(series), series.notice) == ([3598, 3599, 3600, 3601, 3602], None)
    assert Series(tmp_path).is_damaged
    with pytest.raises(RecordingError, match="nothing from that time"):
        Series(tmp_path, EPOCH_S + DAY_S)


def test_only_its_own_old_files_are_removed(tmp_path):
    record(tmp_path, -9 * DAY_S, 2)
    (oldest,) = tmp_path.iterdir()
    record(tmp_path, -6 * DAY_S, 2)
    (tmp_path / "saved-by-hand.ptr").write_bytes(oldest.read_bytes())
    (tmp_path / "phasetop-20200101T000000Z.ptr").write_bytes(gzip.compress(b"another program's"))
    (tmp_path / "phasetop-20200102T000000Z.ptr").write_text("notes")
    before = set(names(tmp_path))
    record(tmp_path, 0, 2, keep_s=7 * DAY_S)

    assert before - set(names(tmp_path)) == {oldest.name}


def test_what_a_full_disk_refused_is_written_when_there_is_room(tmp_path, monkeypatch):
    attempts, told = [], []

    class Filling(io.FileIO):
        def write(self, data):
            attempts.append(data)
            if len(attempts) in range(4, 9):
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:40] if len(attempts) == 3 else data)

    monkeypatch.setattr(folder.Path, "open", lambda path, mode, **_: Filling(path, mode))
    run = record(tmp_path, 3595, 10, on_problem=told.append)
    monkeypatch.undo()

    assert replayed(tmp_path) == run.seen
    assert ["no space left" in told[0], "caught up" in told[1]] == [True] * len(told)


@pytest.mark.skipif(sys.platform == "win32", reason="folders are not locked there")
def test_a_second_recorder_is_refused(tmp_path):
    first = Recorder(tmp_path)
    with pytest.raises(RecordingError, match="Another phasetop"):
        Recorder(tmp_path)
    first.close()
    Recorder(tmp_path).close()
