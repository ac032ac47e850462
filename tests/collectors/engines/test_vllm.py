import pytest

from tests.servers import OUTSIDE, Watched, exposition, models


def scrape(engine="0", prefix="vllm:", **values):
    usual = {"num_requests_running": 1, "num_requests_waiting": 0, "generation_tokens_total": 0}
    return exposition(prefix, usual | values, f'engine="{engine}",model_name="model"')


def vllm(metrics, **routes):
    return Watched({"/v1/models": models("vllm"), "/metrics": metrics, **routes})


def latencies(ttft=(0, 0), itl=(0, 0), itl_name="inter_token_latency_seconds"):
    pairs = {"time_to_first_token_seconds": ttft, itl_name: itl}
    return {
        f"{name}_{part}": value
        for name, pair in pairs.items()
        for part, value in zip(("sum", "count"), pair, strict=True)
    }


@pytest.mark.parametrize(
    "names", [["gpu_cache_usage_perc"], ["kv_cache_usage_perc"], ["gpu_cache_usage_perc", "kv_cache_usage_perc"]]
)
def test_kv_usage_reads_the_same_under_either_name_or_both(names):
    assert vllm(scrape(**dict.fromkeys(names, 0.4))).tick().kv_occupancy == 0.4


def test_older_names_give_itl_and_cache_hits_even_when_counted_in_blocks():
    def old(prompt, queries, hits, itl):
        counters = {"gpu_prefix_cache_queries_total": queries, "gpu_prefix_cache_hits_total": hits}
        times = latencies(itl=itl, itl_name="time_per_output_token_seconds")
        return scrape(prompt_tokens_total=prompt, generation_tokens_total=itl[1], **counters, **times)

    server = vllm(old(0, 0, 0, (0, 0)))
    server.tick()
    server.tick(metrics=old(0, 100, 90, (0, 0)))  # admitted, and still in prefill
    now = server.tick(metrics=old(1600, 100, 90, (2, 100))).now
    assert (now.prompt_tokens_computed, now.cache_hit_rate, now.itl.mean_s) == pytest.approx((160, 0.9, 0.02))


def test_cached_tokens_are_not_prefill_work():
    def sources(computed, cached):
        name = "prompt_tokens_by_source_total"
        parts = {f'{name}{{source="local_compute"}}': computed, f'{name}{{source="local_cache_hit"}}': cached}
        return scrape(prompt_tokens_total=computed + cached, **parts)

    server = vllm(sources(0, 0))
    server.tick()
    now = server.tick(metrics=sources(100, 900)).now
    assert (now.prefill_tokens_per_s, now.cache_hit_rate) == (100, 0.9)


def test_several_engines_add_their_requests_and_give_the_fullest_pool():
    config = {'cache_config_info{block_size="16",num_gpu_blocks="200"}': 1}
    both = scrape("0", num_requests_running=3, kv_cache_usage_perc=0.2, **config)
    both += scrape("1", num_requests_running=5, kv_cache_usage_perc=0.9, **config)
    snapshot = vllm(both).tick()
    assert (snapshot.running, snapshot.kv_occupancy, snapshot.kv_pool_tokens) == (8, 0.9, 1600)


def test_itl_is_per_token_under_speculation_and_steps_are_not_tokens():
    server = vllm(scrape(**latencies()))
    server.tick()
    now = server.tick(3, metrics=scrape(generation_tokens_total=300, **latencies(itl=(3, 100)))).now
    assert (now.stream_tokens_per_s, now.steps_per_s, now.tokens_per_step) == pytest.approx((100, 100 / 3, 3))


def test_a_silent_batch_is_prefill_and_its_tokens_are_spread_back_over_it():
    def at(admitted, prompt, first=(0, 0), running=1):
        counters = {"prefix_cache_queries_total": admitted, "prefix_cache_hits_total": 0, "prompt_tokens_total": prompt}
        return scrape(num_requests_running=running, generation_tokens_total=first[1], **counters, **latencies(first))

    server = vllm(at(0, 0, running=0))
    server.tick()
    waiting = [server.tick(metrics=at(3000, 0)) for _ in range(29)][-1]
    assert (waiting.prefilling, waiting.now.prefill_share, waiting.now.prefill_tokens_per_s) == (True, 1, None)
    assert "first token" in waiting.missing["prefill_tokens_per_s"]
    done = server.tick(metrics=at(3000, 3000, first=(30, 1)))
    assert done.now.prefill_tokens_per_s == pytest.approx(100, rel=0.1)
    assert done.history[-15].prefill_tokens_per_s == pytest.approx(100, rel=0.1)


def test_an_unknown_name_costs_one_figure_and_gives_a_reason():
    server = vllm(scrape(kv_fullness=0.4))
    server.tick()
    snapshot = server.tick(metrics=scrape(kv_fullness=0.4, generation_tokens_total=50))
    assert (snapshot.status, snapshot.now.decode_tokens_per_s, snapshot.kv_occupancy) == ("ok", 50, None)
    assert "does not export" in snapshot.missing["kv_occupancy"]


def test_metrics_are_read_without_the_key_that_the_model_list_needs():
    snapshot = vllm(scrape(), **{"/v1/models": (401, "no")}).tick()
    assert (snapshot.status, snapshot.info.engine, snapshot.info.model) == ("ok", "vllm", "model")


def test_with_its_statistics_off_it_names_the_flag():
    snapshot = vllm("python_info 1\n").tick()
    assert snapshot.status == "no_metrics"
    assert "--disable-log-stats" in snapshot.message


def test_a_sleeping_engine_says_so():
    assert vllm(scrape(**{'engine_sleep_state{sleep_state="awake"}': 0})).tick().status == "sleeping"


@pytest.mark.parametrize(
    ("path", "prefix", "title"), [("/metrics", "aphrodite:", "Aphrodite"), ("/v1/metrics", "", "NIM")]
)
def test_its_variants_are_told_by_their_prefix(path, prefix, title):
    snapshot = Watched({path: scrape(prefix=prefix, gpu_cache_usage_perc=0.3)}).tick()
    assert (snapshot.info.engine, snapshot.info.title, snapshot.kv_occupancy) == ("vllm", title, 0.3)


@pytest.mark.skipif(not OUTSIDE.exists(), reason="other people's scrapes are not part of the project")
@pytest.mark.parametrize("path", sorted(OUTSIDE.glob("metrics/*.prom")), ids=lambda path: path.name)
def test_published_scrapes_are_read_with_their_engine_and_gauges(path):
    engine, text = path.name.split("-")[0], path.read_text()
    running = {
        "vllm": "vllm:num_requests_running",
        "sglang": "sglang:num_running_reqs",
        "tgi": "tgi_batch_current_size",
    }
    [line] = [line for line in text.splitlines() if line.startswith(running[engine]) and "_under_" not in line]
    server = Watched({"/metrics": text})
    server.tick()
    snapshot = server.tick()
    assert (snapshot.status, snapshot.info.engine, snapshot.running) == ("ok", engine, float(line.split()[-1]))
    assert snapshot.now.decode_tokens_per_s == 0
    assert snapshot.replicas[0].latest.latencies.itl is not None
    assert (snapshot.kv_occupancy is None) == (engine == "tgi")


def test_a_model_that_is_not_served_is_refused_with_the_choices():
    snapshot = Watched({"/v1/models": models("vllm", "real"), "/metrics": scrape()}, served_model="typo").tick()
    assert snapshot.is_lost and snapshot.message.endswith("one of: real")


def test_too_many_series_are_refused():
    snapshot = vllm("".join(f'vllm:num_requests_running{{engine="{index}"}} 1\n' for index in range(30_001))).tick()
    assert "over 30,000 series" in snapshot.message
