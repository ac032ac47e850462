import pytest

from tests.servers import Watched, exposition, models


def scrape(running=1, decoded=0, prefix="sglang:", ranks='tp_rank="0"', **more):
    values = {"num_running_reqs": running, "num_queue_reqs": 3, 'realtime_tokens_total{mode="decode"}': decoded}
    return exposition(prefix, values | more, ranks)


def sglang(metrics, **routes):
    server = Watched({"/v1/models": models("sglang"), "/metrics": metrics, **routes})
    server.first = server.tick()
    return server


def loads(prefill_us=0, moments=None, **more):
    load = {"num_running_reqs": 3, "num_waiting_reqs": 0, "num_used_tokens": 250, "max_total_num_tokens": 1000}
    return {
        "accelerator": "NVIDIA H200",
        "loads": [load | {"total_prefill_busy_us": prefill_us, "decode_moments": moments} | more],
    }


def test_a_gateways_prefix_reads_the_same():
    assert Watched({"/metrics": scrape(prefix="sglang_", ranks='worker_addr="a"')}).tick().waiting == 3


def test_the_throughput_gauge_neither_keeps_it_busy_nor_hides_steady_work():
    idle = {"gen_throughput": 55, "num_queue_reqs": 0}
    assert sglang(scrape(0, **idle)).tick().now.decode_tokens_per_s == 0
    server = sglang(scrape(**idle))
    rates = [
        server.tick(metrics=scrape(decoded=55 * second, **idle)).now.decode_tokens_per_s for second in range(1, 11)
    ]
    assert rates == [55] * 10


def test_the_counter_that_moves_at_the_end_causes_no_stall_and_no_spike():
    server = sglang(scrape(generation_tokens_total=0))
    ticks = [
        server.tick(metrics=scrape(decoded=50 * at, generation_tokens_total=500 * (at // 10))) for at in range(1, 13)
    ]
    assert {snapshot.now.decode_tokens_per_s for snapshot in ticks} == {50}


def test_the_hit_rate_comes_from_the_counters():
    name = "realtime_tokens_total"
    prompts = {f'{name}{{mode="prefill_cache"}}': 900, f'{name}{{mode="prefill_compute"}}': 100, "cache_hit_rate": 0}
    assert sglang(scrape()).tick(metrics=scrape(**prompts)).now.cache_hit_rate == 0.9


def test_ranks_of_a_replica_count_once_and_replicas_add_up():
    ranks = [(0, 0, 4), (0, 1, 4), (1, 2, 5), (1, 3, 5)]
    text = "".join(scrape(running, ranks=f'dp_rank="{dp}",tp_rank="{tp}"') for dp, tp, running in ranks)
    assert sglang(text).first.running == 9


def test_the_parts_of_a_queue_by_priority_are_not_added_to_its_total():
    text = "".join(scrape(running, ranks=f'priority="{name}"') for name, running in (("", 5), ("1", 2), ("2", 3)))
    assert sglang(text).first.running == 5


def test_with_metrics_off_loads_give_true_phase_time_and_the_flag_is_named():
    server = sglang((404, "Not Found"), **{"/v1/loads": loads()})
    snapshot = server.tick(**{"v1/loads": loads(200_000, [40, 120, 600_000, 0, 0, 120])})
    assert (snapshot.status, snapshot.kv_occupancy, snapshot.info.device) == ("no_metrics", 0.25, "NVIDIA H200")
    assert (snapshot.now.prefill_share, snapshot.now.decode_tokens_per_s) == pytest.approx((0.25, 120))
    assert "--enable-metrics" in snapshot.message


def test_under_pipeline_parallelism_running_is_marked_and_secrets_stay_behind():
    about = {"pp_size": 2, "api_key": "hunter2"}
    snapshot = sglang(scrape(), **{"/v1/loads": loads(), "/server_info": about}).first
    assert (snapshot.running, "running" in snapshot.estimated) == (3, True)
    assert "hunter2" not in repr(snapshot)


def test_an_older_version_counts_at_request_end_and_says_that_it_is_an_estimate():
    def old(tokens):
        gaps = {"time_per_output_token_seconds_sum": tokens / 50, "time_per_output_token_seconds_count": tokens}
        return exposition("sglang:", {"num_running_reqs": 1, "generation_tokens_total": tokens, **gaps})

    snapshot = sglang(old(0)).tick(metrics=old(100))
    assert (snapshot.now.decode_tokens_per_s, snapshot.now.itl.mean_s) == (100, 0.02)
    assert "decode_tokens_per_s" in snapshot.estimated


def test_tokens_with_no_count_of_passes_leave_the_steps_missing():
    snapshot = sglang(scrape(decoded=50)).tick(metrics=scrape(decoded=100))
    assert (snapshot.now.decode_tokens_per_s, snapshot.now.steps_per_s) == (50, None)
