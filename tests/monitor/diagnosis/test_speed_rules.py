import pytest
from msgspec.structs import replace

from phasetop.monitor.diagnosis.summary import DiagnosisSummary
from phasetop.monitor.pipeline import ProbeEvent
from phasetop.monitor.snapshot.server import ProbeSpeeds
from tests.monitor.diagnosis.rig import SLOW_STEP_S, Rig, gpu, host


def test_one_stream_in_the_healthy_band_is_good_news():
    rig = Rig().run()
    assert rig.found == {"at_ceiling": "info"}
    assert rig.first.summary == "At the ceiling: 50 tok/s is ~75% of what the memory allows"
    assert rig.diagnosis.healthy


@pytest.mark.parametrize(
    ("rig", "work"),
    [({}, {"running": 4}), ({}, {"per_step": 2.5, "drafted": 3}), ({"local": False}, {}), ({}, {"step_s": 0.004})],
    ids=["several streams", "speculation", "unknown bandwidth", "over 100%"],
)
def test_not_at_the_ceiling(rig, work):
    assert "at_ceiling" not in Rig(**rig).run(**work).found


@pytest.mark.parametrize(
    ("launch", "card", "fix"),
    [
        ({"engine": "llamacpp", "key_type": "q8_0", "value_type": "q4_0"}, gpu(), "-ctk q8_0 -ctv q8_0"),
        ({"engine": "llamacpp", "backend": "vulkan"}, gpu(), "CUDA"),
        (
            {"rocm_aiter": False},
            gpu(name="AMD Instinct MI300X", hardware_class="AMD discrete"),
            "VLLM_ROCM_USE_AITER=1",
        ),
    ],
)
def test_a_known_slow_path_is_a_warning_only_when_it_is_slow(launch, card, fix):
    first = Rig(**launch).run(step_s=SLOW_STEP_S, gpus=[card]).first
    assert (first.id, first.severity) == ("slow_kernels", "warning")
    assert fix in first.fix
    assert "slow_kernels" not in Rig(**launch).run(gpus=[card]).found


def test_slowness_with_no_known_pattern_says_that_its_cause_is_unknown():
    rig = Rig("llamacpp", key_type="q4_0", value_type="q4_0").run(step_s=SLOW_STEP_S)
    assert (rig.first.severity, rig.first.summary[:19]) == ("info", "Slow, cause unknown")
    assert {"throttling", "CPU offload"} <= set(rig.diagnosis.ruled_out)
    assert not rig.diagnosis.healthy


def test_eager_mode_that_starves_the_gpu():
    assert Rig(eager=True).run(step_s=0.05, gpus=[gpu(busy_share=0.4)]).warnings == {"eager_mode"}


@pytest.mark.parametrize("seen", [{}, {"gpus": (), "step_s": 2.0}], ids=["a healthy speed", "no GPU"])
def test_eager_mode_that_costs_nothing(seen):
    assert "eager_mode" not in Rig(eager=True).run(**seen).found


def test_speculation_that_is_slower_than_none_despite_high_acceptance():
    assert Rig().run(step_s=0.12, per_step=2.5, drafted=2).warnings == {"speculation_not_paying"}


def test_a_low_share_of_many_drafts_still_pays():
    assert not Rig().run(step_s=0.04, per_step=4.5, drafted=8).found


def test_drafts_that_yield_nothing_are_a_note_where_the_hardware_is_unknown():
    assert Rig(local=False).run(per_step=1.05, drafted=4).found == {"speculation_not_paying": "info"}


def test_a_long_context_explains_a_loss_that_its_bytes_account_for():
    first = Rig().run(context=60_000, step_s=0.03).first
    assert first.summary == "Long context: 60k tokens cost ~34% of decode speed"  # 7.9 GB of KV beside 15.0


@pytest.mark.parametrize("work", [{"context": 500}, {"context": 60_000, "step_s": 0.2}], ids=["empty", "far slower"])
def test_no_long_context(work):
    assert "long_context" not in Rig(info={"context_limit": 131_072}).run(**work).found


@pytest.mark.parametrize(("baseline_s", "severity"), [(30, "info"), (320, "warning")])
def test_speed_that_halves_for_no_visible_reason(baseline_s, severity):
    first = Rig(local=False).run(baseline_s).run(25, step_s=0.04).first
    assert (first.id, first.severity) == ("slower_than_before", severity)
    assert first.summary.endswith(("50 → 25 tok/s", "49 → 25 tok/s", "48 → 25 tok/s"))


@pytest.mark.parametrize("work", [{"running": 32}, {"context": 100_000}], ids=["batch", "context"])
def test_more_work_in_a_step_is_no_slowdown(work):
    assert "slower_than_before" not in Rig(local=False).run(30).run(25, step_s=0.04, **work).found


def test_frozen_requests_at_idle_power_are_hung():
    first = Rig().run(running=2).run(15, running=2, step_s=None, gpus=[gpu(busy_share=0.96, power_watts=70)]).first
    assert (first.id, first.severity) == ("hung", "critical")


def test_without_hardware_it_takes_longer_to_say():
    rig = Rig(local=False).run(running=2).run(15, running=2, step_s=None)
    assert not rig.found
    assert not rig.diagnosis.healthy
    assert rig.run(15, running=2, step_s=None).warnings == {"hung"}


def test_a_long_prefill_is_not_hung():
    rig = Rig(local=False)
    for second in range(40):
        rig.run(1, step_s=None, kv=0.01 * second)
    assert not rig.found
    assert not Rig().run(40, step_s=None).found  # the GPU draws its usual power
    assert not Rig().run(40, step_s=None, gpus=(), cpu=host(server=8)).found


def load(rig, **info):
    rig.tick("loading").tick("loading")
    rig.info = replace(rig.info, **info)
    return rig.run(3, running=0)


def test_clients_that_differ_in_context_cause_reloads():
    rig = load(load(load(Rig("ollama"), context_limit=4096), context_limit=32768), context_limit=4096)
    assert (rig.first.id, rig.first.severity, rig.first.short_fix) == ("reloading", "warning", "match num_ctx")


def test_a_model_that_keeps_being_unloaded_gets_advice_on_keep_alive():
    rig = Rig("ollama").run(3)
    for _ in range(2):
        for _ in range(8):
            rig.tick("sleeping")
        load(rig)
    assert rig.first.short_fix == "OLLAMA_KEEP_ALIVE=-1"


def test_a_first_load_a_switch_a_restart_and_a_probes_load_are_not_reloads():
    assert not load(load(load(Rig("ollama")), model="b"), model="c").found
    assert not load(load(load(Rig()).tick("down")).tick("down")).found
    probed = load(Rig("ollama"))
    probed.analysis.add(ProbeEvent(probed.time_s, running=True))
    assert not load(load(probed)).found


@pytest.mark.parametrize(("first_answer_s", "found"), [(9.0, {"hidden_thinking": "info"}), (0.2, {})])
def test_thinking_is_the_gap_before_the_answer_and_not_a_long_answer(first_answer_s, found):
    rig = Rig()
    speeds = ProbeSpeeds(0.2, 5000, 50, 500, 2000, first_answer_s=first_answer_s)
    rig.analysis.add(ProbeEvent(rig.time_s, running=False, speeds=speeds))
    assert rig.run(2, running=0).found == found
    assert dict(rig.diagnosis.wait_s).get("thinking") == (pytest.approx(8.8) if found else None)


def test_a_probe_that_ends_before_the_reasoning_does_is_thinking_too():
    rig = Rig()
    rig.analysis.add(ProbeEvent(rig.time_s, running=False, speeds=ProbeSpeeds(0.2, 5000, 50, 500, 128)))
    assert rig.run(2, running=0).first.summary == "Thinking: the model reasons 2.6 s+ before it answers"


def test_a_visit_that_ends_with_nothing_moving_does_not_rule_out_a_hang():
    rig = Rig(local=False).run(running=2)
    visit = DiagnosisSummary(rig.snapshots[-1])
    assert "a hang" in visit.summary().diagnosis.ruled_out
    visit.add(rig.run(15, running=2, step_s=None).snapshots[-1])
    diagnosis = visit.summary().diagnosis
    assert "a hang" in dict(diagnosis.unchecked) and "a hang" not in diagnosis.ruled_out


def test_a_batch_beyond_the_cuda_graphs_is_named_with_the_flag_that_captures_more():
    first = (
        Rig("sglang", info={"largest_graph_batch": 32})
        .run(running=67, step_s=0.2, eager=1, gpus=[gpu(busy_share=0.35)])
        .first
    )
    assert (first.id, first.cause, first.severity) == ("eager_mode", "large_batch", "warning")
    assert "--cuda-graph-max-bs-decode 128" in first.fix
