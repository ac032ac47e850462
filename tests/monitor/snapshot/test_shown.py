from phasetop.monitor.snapshot.server import Snapshot
from phasetop.monitor.snapshot.shown import last_shown, shown, sum_shown, total_shown
from tests.monitor.requests.watched import Watched, stream


def gauges(running, *estimated):
    return Snapshot(0.0, "", "", "ok", running=running, estimated=frozenset(estimated))


def test_a_figure_is_plain_marked_or_a_dash():
    snapshots = gauges(3), gauges(3, "running"), gauges(None, "running")
    assert [shown(each, "running").text for each in snapshots] == ["3", "~3", "–"]


def test_one_estimate_makes_a_sum_an_estimate():
    assert sum_shown([gauges(3), gauges(4), gauges(None)], "running").text == "7"
    assert sum_shown([gauges(3), gauges(4, "running")], "running").text == "~7"
    assert sum_shown([gauges(None)], "running").text == "–"


def test_a_figure_that_has_left_the_window_keeps_its_mark_and_gets_an_age():
    snapshot = Watched().run([stream(1, 100.5)], 32)[-1]
    last = last_shown(snapshot, "ttft_mean_s")
    assert (shown(snapshot, "ttft_mean_s").text, last.text, last.age) == ("–", "~1.0 s", "30 s ago")
    assert total_shown(snapshot, "ttft_mean_s").text == "~1.0 s"
