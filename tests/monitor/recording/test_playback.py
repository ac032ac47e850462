import pytest
from msgspec.structs import replace

from phasetop.monitor.recording import playback
from phasetop.monitor.recording.playback import Playback
from phasetop.monitor.recording.series import Series
from phasetop.monitor.serving import timeline
from tests.monitor.recording.runs import EPOCH_S, Run, Scripted, record_script


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("playback") / "run"
    return path, record_script(path, lambda server: server.work(380))


@pytest.fixture
def short_charts(monkeypatch):
    monkeypatch.setattr(timeline, "LENGTH", 100)
    monkeypatch.setattr(playback, "_KEPT_SNAPSHOTS", 60)


def test_it_opens_at_the_start_and_knows_the_end(long_run):
    player = Playback(Series(long_run[0]))
    assert (player.start_s, player.position_s, player.end_s, player.interval_s) == (1, 1, 380, 1)
    assert (player.unix_time_s, player.notice) == (EPOCH_S + 1, None)


def test_moving_either_way_gives_the_snapshots_of_the_live_run(long_run):
    path, run = long_run
    player = Playback(Series(path))
    assert player.seek(50.5) == run.seen[49]
    assert player.advance(0.25) == run.seen[49]
    assert player.advance(0.25) == run.seen[50]
    assert player.advance(-30) == run.seen[20]
    assert player.seek(-5) == run.seen[0]
    assert player.position_s == 1


def test_a_far_seek_fills_the_charts_and_says_that_totals_are_partial(long_run, short_charts):
    path, run = long_run
    player = Playback(Series(path))
    (last,) = player.seek(1e9)

    assert player.position_s == 380
    again, live = ([replace(point, number=0) for point in each.history[-100:]] for each in (last, run.seen[-1][0]))
    assert again == live
    assert last.total.generated_tokens == (380 - 241) * 200
    assert "Totals and past findings count from" in player.notice
    assert player.seek(20) == run.seen[19]
    assert player.notice is None


def test_a_target_that_appears_later_is_absent_before(tmp_path):
    def script(server):
        server.work(3)
        Scripted(server.run, "late").work(2)

    record_script(tmp_path / "run", script)
    player = Playback(Series(tmp_path / "run"))
    assert [snapshot.name for snapshot in player.seek(5)] == ["box", "late"]
    assert [snapshot.name for snapshot in player.seek(2)] == ["box"]


def test_the_next_finding_is_where_the_live_run_first_showed_one(tmp_path, short_charts):
    run = Run()
    recorder = run.record(tmp_path / "run")
    run.simulate("queueing", 100)
    recorder.close()
    ids = [{finding.id for finding in snapshot.findings} for (snapshot,) in run.seen]
    beginnings = [run.seen[at][0].time_s for at in range(1, len(ids)) if ids[at] - ids[at - 1]]

    player, visited = Playback(Series(tmp_path / "run")), []
    while player.next_finding():
        visited.append(player.position_s)

    assert visited == beginnings != []
    assert player.next_finding() is None
    assert player.position_s == visited[-1]
    assert player.advance(0)[0].time_s == visited[-1]


def test_a_cancelled_search_stays_put(long_run, monkeypatch):
    player, looked_at = Playback(Series(long_run[0])), []

    def cancel_soon(moment):
        looked_at.append(moment.time_s)
        if moment.time_s >= 5:
            player.cancel()
        return set()

    monkeypatch.setattr(playback, "_findings", cancel_soon)
    assert player.next_finding() is None
    assert (max(looked_at), player.position_s) == (5, 1)


def test_the_search_stops_at_an_outage_too(tmp_path):
    record_script(tmp_path / "run", lambda server: (server.work(5), server.go_down(4), server.work(3)))
    player = Playback(Series(tmp_path / "run"))
    assert (player.next_finding()[0].status, player.position_s) == ("down", 6)
