"""Through Prometheus a reading comes every 15 s, and late, while phasetop ticks every second."""

from phasetop.collectors.readings.engine import Counters, EngineReading, Replica, ServerInfo
from phasetop.monitor.limits.parse import parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.pipeline import TargetAnalysis, TargetSetup

SCRAPE_S = 15


def snapshots(running, tokens_at, seconds=300):
    analysis = TargetAnalysis(TargetSetup("http://box:8000", "box", 3.0 * SCRAPE_S, SCRAPE_S, lag_s=SCRAPE_S))
    for second in range(seconds):
        if second % SCRAPE_S == 3:
            counters = Counters(float(tokens_at(second)), 1000.0, 0.0)
            replica = Replica("0", running, 0.0, 0.3, counters=counters)
            analysis.add(EngineReading(second - 3.0, "ok", None, ServerInfo("vllm", "vLLM", model="tiny"), (replica,)))
        yield analysis.tick(float(second))


def test_a_hang_holds_between_the_scrapes_and_breaks_a_lasting_limit():
    watch, hung = LimitWatch([parse_limit("critical for 30s")]), []
    for snapshot in snapshots(4.0, lambda second: 200 * min(second, 60)):
        watch.check([snapshot])
        hung.append("hung" in {finding.id for finding in snapshot.findings})
    assert all(hung[hung.index(True) :]) and hung.index(True) < 200
    assert watch.broken


def test_a_busy_server_never_reads_idle_even_where_each_scrape_finds_nothing_running():
    for running in (4.0, 0.0):
        later = list(snapshots(running, lambda second: 200 * second))[4 * SCRAPE_S :]
        assert not any(each.diagnosis.verdict.startswith("Idle") for each in later)
