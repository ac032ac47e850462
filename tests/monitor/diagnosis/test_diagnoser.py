import pickle

import pytest
from msgspec.structs import replace

from phasetop.monitor.diagnosis.diagnoser import HOLD_S, Diagnoser
from phasetop.monitor.diagnosis.summary import DiagnosisSummary
from phasetop.monitor.pipeline import ProbeEvent
from tests.monitor.diagnosis.rig import Rig, gpu

QUEUE = {"running": 4, "waiting": 6}


def test_an_idle_server_gets_no_verdict_on_speed():
    diagnosis = Rig().run(running=0).diagnosis
    assert diagnosis.verdict.startswith("Idle")
    assert not (diagnosis.healthy or diagnosis.findings or diagnosis.ruled_out)


def test_what_cannot_be_seen_is_unchecked_and_not_ruled_out():
    diagnosis = Rig(local=False).run(running=4).diagnosis
    assert diagnosis.verdict == f"No fault found: 50 tok/s each, no queue; {len(diagnosis.not_made)} checks not made"
    assert (diagnosis.tone, diagnosis.next_step) == ("neutral", "run phasetop on it")
    assert "too few slots" in diagnosis.ruled_out
    assert "--device" in dict(diagnosis.unchecked)["slow kernels"]
    assert {"throttling", "CPU contention", "CPU offload"} <= dict(diagnosis.unchecked).keys() - {*diagnosis.ruled_out}
    assert Rig().run(running=4).diagnosis.verdict.startswith("Nothing is wrong")


def test_the_first_reading_of_a_busy_server_does_not_say_that_it_has_no_figures():
    assert Rig().run(1, running=4).diagnosis.verdict.startswith("Working")


def test_a_note_is_not_contradicted_by_the_verdict():
    diagnosis = Rig(local=False).run(per_step=1.05, drafted=4).diagnosis
    assert diagnosis.findings
    assert diagnosis.verdict.startswith("No clear fault")


def test_a_probes_load_rules_out_nothing_that_takes_real_traffic():
    rig = Rig(slots=2)
    rig.analysis.add(ProbeEvent(rig.time_s, running=True))
    diagnosis = rig.run().diagnosis
    assert "throttling" in diagnosis.ruled_out
    assert {"too few slots", "prefill stalls"} <= dict(diagnosis.unchecked).keys() - {*diagnosis.ruled_out}


def test_a_fault_that_comes_and_goes_is_one_episode_that_ends():
    rig = Rig(slots=4)
    for _ in range(4):
        rig.run(5, **QUEUE).run(3, running=4)
    rig.run(15, running=4)
    [episode] = rig.diagnosis.episodes
    assert (episode.id, episode.began_s - 1000) == ("queueing", 4)
    assert episode.ended_s - 1000 == pytest.approx(29 + HOLD_S, abs=3)
    assert not rig.diagnosis.findings
    assert "too few slots" in rig.diagnosis.ruled_out


def test_a_single_bad_reading_is_not_shown():
    assert "vram_spill" not in Rig().run(step_s=0.2).run(1, step_s=0.2, gpus=[gpu(spilled_bytes=9 << 30)]).run(3).found


def test_findings_end_when_the_server_goes_down():
    diagnosis = Rig(slots=4).run(**QUEUE).tick("down").diagnosis
    assert not diagnosis.findings
    assert diagnosis.episodes[0].ended_s is not None


def test_memory_stops_growing():
    rig = Rig(slots=4)
    rig.run(6, **QUEUE, prompts=[(900, 0)]).run(14, running=3)
    examiner, sizes = Diagnoser(), []

    for lap in range(450):
        for snapshot in rig.snapshots:
            total = replace(snapshot.total, span_s=snapshot.total.span_s + 20 * lap)
            examiner.examine(replace(snapshot, time_s=snapshot.time_s + 20 * lap, total=total))
        sizes += [len(pickle.dumps(examiner))] if lap in (249, 449) else []
    assert sizes[1] <= 1.02 * sizes[0]


def visit_of(rig):
    visit = DiagnosisSummary(rig.snapshots[0])
    for snapshot in rig.snapshots[1:]:
        visit.add(snapshot)
    return visit


def test_a_visit_keeps_a_finding_at_its_worst_after_the_server_has_gone_idle():
    visit = visit_of(Rig(slots=4).run(8, running=4, waiting=20).run(4, running=4, waiting=1).run(20, running=0))
    diagnosis = visit.summary().diagnosis
    assert diagnosis.findings[0].summary.startswith("Queueing: 20 wait")
    assert "too few slots" not in diagnosis.ruled_out
    assert not (visit.was_idle or diagnosis.healthy)


def test_a_visit_does_not_say_that_nothing_is_broken_beside_a_warning():
    rig = Rig(slots=4).run().run(**QUEUE)
    assert "at_ceiling" in rig.found
    assert [each.id for each in visit_of(rig).summary().findings] == ["queueing"]


def test_a_visit_keeps_the_verdict_on_work_that_is_over():
    diagnosis = visit_of(Rig().run(running=4).run(20, running=0)).summary().diagnosis
    assert diagnosis.healthy
    assert "50 tok/s each" in diagnosis.verdict


def test_a_visit_does_not_rule_out_what_its_finding_accounts_for():
    diagnosis = visit_of(Rig(slots=4).run(running=4).run(**QUEUE, kv=0.97)).summary().diagnosis
    assert [each.id for each in diagnosis.findings] == ["kv_exhausted"]
    assert "too few slots" not in diagnosis.ruled_out
    assert "throttling" in diagnosis.ruled_out


def test_a_visit_does_not_forget_a_queue_that_had_no_name():
    diagnosis = visit_of(Rig(slots=64).run(6, running=3, waiting=5).run(20, running=3)).summary().diagnosis
    assert (diagnosis.kind, diagnosis.healthy) == ("unexplained_queue", False)


def test_a_visit_is_unsettled_while_nothing_moves_and_until_there_is_a_warning():
    rig = Rig(local=False).run(running=2)
    assert not visit_of(rig).is_unsettled
    assert visit_of(rig.run(10, running=2, step_s=None)).is_unsettled
    assert not visit_of(rig.run(20, running=2, step_s=None)).is_unsettled
