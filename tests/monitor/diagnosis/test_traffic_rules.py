import pytest

from phasetop.monitor.diagnosis.history.stalls import StallTracker
from phasetop.monitor.diagnosis.history.tick import TickDelta
from phasetop.monitor.pipeline import ProbeEvent
from phasetop.monitor.snapshot.server import Figures
from tests.monitor.diagnosis.rig import RESTING_GPU, SLOW_STEP_S, Rig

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
    rig = Rig(slots=64).run(6, running=3, waiting=5)
    assert (rig.found, rig.diagnosis.kind, rig.diagnosis.suspect) == ({}, "unexplained_queue", True)
    assert rig.run(running=3, waiting=5).found == {"held_in_queue": "warning"}
    assert "max-num-seqs" not in rig.first.fix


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


@pytest.mark.parametrize(("gpus", "severity"), [([RESTING_GPU], "critical"), ([], "warning")], ids=["local", "remote"])
def test_a_queue_with_nothing_running_is_a_hang_and_never_idle(gpus, severity):
    rig = Rig(local=bool(gpus)).run(30, running=0, waiting=6, kv=0.0, gpus=gpus)
    assert rig.found == {"hung": severity}
    assert not any(each.diagnosis.kind == "idle" or each.diagnosis.healthy for each in rig.snapshots)


def test_frozen_gauges_get_no_advice_on_kv_or_slots():
    rig = Rig(local=False, slots=8).run(30, running=8, waiting=4, kv=0.97, step_s=None)
    assert rig.found == {"hung": "warning"}
    assert all(each.diagnosis.suspect for each in rig.snapshots[5:20])


@pytest.mark.parametrize(
    ("engine", "reason", "found", "flag"),
    [
        ("vllm", "lora", "held_in_queue", "--max-loras 4"),
        ("sglang", "lora", "held_in_queue", "--max-loras-per-batch 4"),
        ("sglang", "kv_reserved", "kv_exhausted", "max_tokens"),
        ("vllm", "deferred", "held_in_queue", "More slots will not help"),
    ],
)
def test_the_engines_own_reason_for_a_queue_is_believed_over_a_plateau(engine, reason, found, flag):
    rig = Rig(engine, local=False).run(running=3, waiting=5, replica={"wait_reason": reason})
    assert rig.warnings == {found}
    assert flag in rig.first.fix


def test_a_plateau_far_below_the_engines_default_is_not_its_limit():
    assert Rig(least_default_slots=128).run(running=4, waiting=8).warnings == {"held_in_queue"}


def test_advice_on_a_limit_that_is_only_guessed_warns_against_lowering_it():
    assert "if it is higher, leave it" in Rig(local=False).run(running=4, waiting=8).first.fix


def test_a_limit_that_ranks_share_is_raised_for_them_all():
    load = {"running": 16, "waiting": 6, "replica": {"slot_limit": 16}}
    rig = Rig("sglang", info={"asked_slots": 32, "slot_sharers": 2}).run(**load, second_replica=load)
    assert rig.first.fix == "Start it with --max-running-requests 44."


def test_a_limit_that_the_engine_capped_is_not_to_be_raised():
    first = Rig("sglang", info={"asked_slots": 16}, slots=12).run(running=12, waiting=4).first
    assert (first.cause, "--max-mamba-cache-size" in first.fix) == ("capped", True)


@pytest.mark.parametrize("slots", [1, 4])
def test_one_client_in_turn_stalls_nobody(slots):
    rig = Rig("llamacpp", slots=slots).run()
    for _ in range(3):
        rig.run(1, prefill_s=0.9, prompts=[(3000, 0)], gap_s=6).run(3)
    assert "prefill_stalls_decode" not in rig.found


def test_a_stall_that_began_before_phasetop_attached_is_judged_by_the_pace_after_it():
    def second(time_s, tokens, prefilling):
        return TickDelta(time_s, 1.0, 1 + prefilling, 0, None, prefilling, tokens, 0, 0, 0, 0, tokens, 1.0, False)

    stalls = StallTracker()
    for time_s in range(12):
        stalls.add(second(time_s, 1, True), None, Figures(), 1.0)
    assert (stalls.latest.step_s, stalls.latest.lost_s) == (None, 12)
    stalls.add(second(12, 100, False), None, Figures(), 1.0)
    assert (stalls.latest.step_s, stalls.latest.gap_s) == (0.01, 1)


@pytest.mark.parametrize(("outcome", "found"), [("failed", "failed_requests"), ("abandoned", "abandoned_requests")])
def test_requests_that_end_badly_are_a_finding_even_if_no_token_flows(outcome, found):
    assert set(Rig().run(running=0, ended=2, **{outcome: 1}).warnings) == {found}


def test_a_few_failures_are_no_warning_and_no_all_clear():
    diagnosis = Rig().run(ended=30).run(1, ended=30, failed=1).diagnosis
    assert (diagnosis.kind, diagnosis.healthy) == ("errors", False)
    assert "failing requests" not in diagnosis.ruled_out
