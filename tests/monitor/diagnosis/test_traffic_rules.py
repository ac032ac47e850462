import pytest

from phasetop.monitor.pipeline import ProbeEvent
from tests.monitor.diagnosis.rig import SLOW_STEP_S, Rig

ONE_SHORT_PROMPT = [(50, 0)]


def test_a_lasting_queue_at_the_slot_limit_asks_for_as_many_slots_as_there_are_requests():
    first = Rig(slots=16).run(25, running=16, waiting=9, kv=0.38, prompts=ONE_SHORT_PROMPT).first
    assert first.summary == "Queueing: 9 wait 9.0 s behind 16 slots, KV has room"
    assert (first.severity, first.fix) == ("warning", "Start it with --max-num-seqs 25.")
    assert len(f"{first.summary} → {first.short_fix}") <= 76


def test_no_more_slots_are_advised_than_the_pool_can_hold():
    assert "--max-num-seqs 24." in Rig(slots=16).run(running=16, waiting=100, kv=0.6).first.fix


def test_an_unreported_limit_is_found_though_the_gauge_dips_between_steps():
    rig = Rig(local=False)
    for running in (8, 7, 7, 8, 7, 7) * 3:
        rig.run(1, running=running, waiting=6, prompts=ONE_SHORT_PROMPT * 2)
    assert "behind 8 slots" in rig.first.summary


def test_a_burst_and_a_full_batch_are_no_queue():
    assert not Rig(slots=4).run(running=4).run(2, running=4, waiting=12).run(running=4).warnings


def test_a_queue_that_moves_at_once_is_harmless():
    assert not Rig(slots=64).run(running=64, waiting=1, prompts=ONE_SHORT_PROMPT * 40, step_s=0.03).found


def test_a_queue_with_free_slots_is_not_blamed_on_them_nor_called_healthy():
    rig = Rig(slots=64).run(running=3, waiting=5)
    assert not rig.found
    assert not rig.diagnosis.healthy
    assert rig.diagnosis.verdict.startswith("5 waiting")


def test_a_queue_behind_slow_decode_is_only_a_consequence():
    rig = Rig(slots=4, cpu_offload_bytes=3 << 30).run(running=4, waiting=6, step_s=0.15)
    assert [(each.id, each.severity) for each in rig.diagnosis.findings] == [
        ("cpu_offload", "warning"),
        ("queueing", "info"),
    ]


@pytest.mark.parametrize(("running", "kv"), [(16, 0.96), (2, 0.7)])
def test_a_queue_with_no_room_for_another_request_is_the_pools_fault(running, kv):
    assert Rig().run(running=running, waiting=5, kv=kv).warnings == {"kv_exhausted"}


def test_preemptions_in_a_full_pool_are_exhaustion():
    assert Rig().run(running=16, kv=0.97, preemptions=1).first.id == "kv_exhausted"


@pytest.mark.parametrize("work", [{"kv": 0.97}, {"kv": 0.3, "preemptions": 1}], ids=["full", "priorities"])
def test_a_full_pool_or_preemptions_alone_are_not(work):
    assert not Rig().run(running=16, **work).found


def long_prompt(rig, streams, seconds=5):
    for index in range(seconds):
        rig.run(1, running=streams + 1, step_s=None, prefill_s=1, kv=0.1 + index / 50)
    return rig.run(1, running=streams + 1, prefill_s=0.2, prompts=[(30_000, 0)], gap_s=streams * (seconds + 0.2))


def test_a_stall_is_found_on_an_engine_that_times_a_gap_only_at_its_end():
    first = long_prompt(Rig("sglang").run(running=3), streams=3).first
    assert (first.id, first.severity) == ("prefill_stalls_decode", "warning")
    assert first.summary == "Prefill stall: a prompt held 3 streams for 5.2 s"


def test_a_lone_long_prompt_stalls_nobody():
    assert not long_prompt(Rig().run(), streams=0).run(5).warnings


def test_a_long_gap_with_no_prompt_is_no_stall():
    assert "prefill_stalls_decode" not in Rig().run(running=3).run(1, running=3, gap_s=15).found


def documents(rig, **work):
    for tokens in (9000, 14000, 6000, 12000, 7000, 15000, 8000, 11000):
        rig.run(1, step_s=None, prefill_s=1, kv=0.2, **work).run(1, prefill_s=0.6, prompts=[(tokens, 0)], **work)
    return rig


def test_long_unrelated_prompts_are_a_note_and_no_defeated_cache():
    assert documents(Rig()).found == {"prefill_bound": "info"}


def test_a_queue_behind_prompts_is_not_cured_by_slots():
    assert documents(Rig(slots=64), waiting=4).warnings == {"prefill_bound"}


def test_a_probes_own_queue_is_not_reported():
    rig = Rig(slots=1)
    rig.analysis.add(ProbeEvent(rig.time_s, running=True))
    assert not rig.run(running=1, waiting=3).warnings


def test_one_replica_that_queues_beside_an_idle_one_is_a_routing_fault():
    rig = Rig(slots=8).run(running=8, waiting=6, second_replica={"running": 0})
    assert rig.warnings == {"uneven_replicas"}


def test_light_traffic_on_one_replica_and_queues_on_both_are_not():
    assert not Rig().run(running=3, second_replica={"running": 0}).found
    assert Rig(slots=8).run(running=8, waiting=6, second_replica={"running": 8, "waiting": 2}).warnings == {"queueing"}


def test_a_replica_is_slow_only_against_one_with_as_much_work():
    def found(running):
        return Rig(local=False).run(running=running, step_s=SLOW_STEP_S, second_replica={"running": 4}).found

    assert found(4) == {"uneven_replicas": "info"}
    assert not found(30)
