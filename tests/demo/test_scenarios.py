from dataclasses import dataclass
from statistics import fmean

import pytest
from msgspec.structs import replace

from bench.audited import AuditedSimulation, Truth
from phasetop.demo.scenarios import DEFAULT_SCENARIO, SCENARIOS


@dataclass
class Seen:
    truth: Truth
    running: list
    waiting: list
    kv: list
    gpu: list
    longest_step_s: float


def first_seconds(scenario, seconds=10):
    simulation = AuditedSimulation(scenario)
    before, scheduler = simulation.truth(), simulation.scheduler
    looks, longest_step_s = [], 0.0
    for _ in range(seconds):
        simulation.advance_to(simulation.now_s + 1)
        looks.append(
            (len(scheduler.running), len(scheduler.waiting), scheduler.pool.occupancy, simulation.gpu.reading())
        )
        if any(request.decoding for request in scheduler.running):
            longest_step_s = max(longest_step_s, simulation.next_event_s - simulation.now_s)
    return Seen(simulation.truth().since(before), *map(list, zip(*looks, strict=True)), longest_step_s)


def with_engine(name, **settings):
    return replace(SCENARIOS[name], engine=replace(SCENARIOS[name].engine, **settings))


@pytest.fixture(scope="module")
def healthy():
    return first_seconds(SCENARIOS[DEFAULT_SCENARIO], seconds=30)


def test_a_healthy_server_is_busy_and_has_no_fault(healthy):
    assert fmean(healthy.running) > 8
    assert fmean(healthy.waiting) < 0.5
    assert max(healthy.kv) < 0.8
    assert healthy.truth.preemptions == 0
    assert healthy.truth.cache_hit_rate > 0.6
    assert 0.1 < healthy.truth.prefill_share < 0.25
    assert healthy.truth.ttft_mean_s < 0.25
    assert all(not gpu.slowdown_reasons and gpu.temperature_margin_c > 10 for gpu in healthy.gpu)


def test_a_queue_forms_behind_the_slots_and_goes_with_more_of_them():
    seen = first_seconds(SCENARIOS["queueing"])
    assert min(seen.waiting) > 3
    assert set(seen.running) == {SCENARIOS["queueing"].engine.slots}
    assert max(seen.kv) < 0.6
    assert seen.truth.ttft_mean_s > 2
    assert first_seconds(with_engine("queueing", slots=64)).truth.ttft_mean_s < 0.2


def test_a_small_pool_preempts_and_recomputes_and_a_large_one_does_not():
    seen = first_seconds(SCENARIOS["kv-exhaustion"])
    assert fmean(seen.kv) > 0.9
    assert seen.truth.preemptions >= 5
    assert seen.truth.prefill_tokens > seen.truth.prompt_tokens_computed
    assert max(seen.running) < SCENARIOS["kv-exhaustion"].engine.slots
    assert first_seconds(with_engine("kv-exhaustion", kv_pool_tokens=45056)).truth.preemptions == 0


def test_a_stamp_early_in_the_prompt_defeats_the_cache():
    scenario = SCENARIOS["defeated-cache"]
    seen = first_seconds(scenario)
    assert seen.truth.cache_hit_rate < 0.1
    assert seen.truth.prefill_share > 0.4
    unstamped = tuple(replace(users, stamp_at_token=None) for users in scenario.traffic)
    assert first_seconds(replace(scenario, traffic=unstamped)).truth.cache_hit_rate > 0.9


def test_long_prompts_stall_the_other_streams_until_their_chunks_are_limited():
    seen = first_seconds(SCENARIOS["prefill-stall"])
    assert seen.longest_step_s > 0.5
    assert seen.truth.preemptions == 0
    assert first_seconds(with_engine("prefill-stall", long_prefill_tokens=512)).longest_step_s < 0.2


def test_heat_lowers_the_clock_and_with_it_the_speed(healthy):
    seen = first_seconds(SCENARIOS["thermal-throttling"])
    assert all(gpu.slowdown_reasons == {"thermal"} and gpu.temperature_margin_c == 0 for gpu in seen.gpu)
    assert max(gpu.clock_hz for gpu in seen.gpu) < 0.6 * healthy.gpu[0].clock_hz
    assert seen.truth.itl_mean_s > 1.3 * healthy.truth.itl_mean_s


def test_a_lowered_power_limit_caps_the_power_and_the_clock(healthy):
    scenario = SCENARIOS[DEFAULT_SCENARIO]
    seen = first_seconds(replace(scenario, card=replace(scenario.card, power_limit_watts=200.0), warm_up_s=5))
    assert all(gpu.slowdown_reasons == {"power_cap"} and gpu.power_watts <= 200 for gpu in seen.gpu)
    assert max(gpu.clock_hz for gpu in seen.gpu) < healthy.gpu[0].clock_hz


def test_offloaded_weights_make_the_gpu_wait_for_the_link(healthy):
    seen = first_seconds(SCENARIOS["cpu-offload"])
    assert seen.truth.itl_mean_s > 4 * healthy.truth.itl_mean_s
    assert seen.gpu[-1].memory_used_bytes < healthy.gpu[-1].memory_used_bytes
    assert seen.gpu[-1].power_watts < healthy.gpu[-1].power_watts / 2
    assert SCENARIOS["cpu-offload"].engine.launch.cpu_offload_bytes == 3 << 30


def test_nothing_happens_on_an_idle_server():
    seen = first_seconds(SCENARIOS["idle"])
    assert seen.truth == Truth(elapsed_s=10)
    assert seen.gpu[-1].slowdown_reasons == {"idle"}


def test_the_seed_alone_decides_a_run_however_often_one_looks():
    scenario = replace(SCENARIOS[DEFAULT_SCENARIO], warm_up_s=0)
    watched, unwatched, other = (
        AuditedSimulation(scenario),
        AuditedSimulation(scenario),
        AuditedSimulation(replace(scenario, seed=2)),
    )
    for tick in range(1, 81):
        watched.advance_to(tick / 16)
    unwatched.advance_to(5)
    other.advance_to(5)
    assert watched.metrics.exposition() == unwatched.metrics.exposition() != other.metrics.exposition()
