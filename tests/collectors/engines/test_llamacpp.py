import pytest

from bench import captures
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.readings.process import Launch, ServerProcess
from phasetop.collectors.transport.access import Access
from tests.servers import Watched, exposition, models

PROPS = {"default_generation_settings": {"n_ctx": 1000}, "total_slots": 4, "model_path": "/m.gguf"}
METRICS_OFF = (501, {"error": {"message": "Start it with `--metrics`"}})


def metrics(running=1, tokens=0, seconds=0, steps=0, prompt=0, prompt_s=0, **more):
    values = {
        "requests_processing": running,
        "requests_deferred": 0,
        "tokens_predicted_total": f"{tokens:.6g}",
        "tokens_predicted_seconds_total": seconds,
        "n_decode_total": f"{steps:.6g}",
        "prompt_tokens_total": prompt,
        "prompt_seconds_total": prompt_s,
    }
    return exposition("llamacpp:", values | more)


def slot(decoded, task=1, busy=True, remain=-1, **more):
    progress = {"n_decoded": decoded, "has_next_token": busy, "n_remain": remain}
    return {"id_task": task, "is_processing": busy, "n_ctx": 1000, "next_token": [progress], **more}


def llama(first_metrics, slots, **options):
    routes = {"/v1/models": models("llamacpp"), "/props": PROPS, "/metrics": first_metrics, "/slots": slots}
    server = Watched(routes, **options)
    server.first = server.tick()
    return server


class Local(LocalServer):
    def __init__(self, **launch):
        super().__init__()
        self.process, self.working = ServerProcess((), None, Launch(**launch)), False

    def refresh(self, now_s):
        pass

    def is_working(self):
        return self.working


def test_tokens_are_live_and_the_counter_at_the_end_adds_no_spike():
    server = llama(metrics(), [slot(10)])
    assert server.tick(slots=[slot(40)], metrics=metrics(steps=30)).now.decode_tokens_per_s == 30
    ended = server.tick(slots=[slot(50, busy=False)], metrics=metrics(0, tokens=50, seconds=1.6, steps=40))
    assert (ended.now.decode_tokens_per_s, ended.total.generated_tokens) == (0, 40)


def test_the_rate_gauges_are_never_used_and_nan_is_only_unknown():
    server = llama(metrics(0, n_busy_slots_per_decode="-nan"), (501, "off"))
    done = metrics(0, tokens=200, seconds=5, steps=200, predicted_tokens_seconds=999, n_busy_slots_per_decode="-nan")
    snapshot = server.tick(5, metrics=done)
    assert (snapshot.total.generated_tokens, snapshot.now.stream_tokens_per_s) == (200, 40)


def test_without_slots_the_step_counter_gives_an_estimated_live_rate():
    server = llama(metrics(2), (501, "off"))
    snapshot = server.tick(metrics=metrics(2, steps=30))
    assert snapshot.now.decode_tokens_per_s == 60
    assert "decode_tokens_per_s" in snapshot.estimated


def test_a_request_that_ends_between_the_two_replies_is_counted_once():
    server = llama(metrics(), [slot(0)])
    server.tick(slots=[slot(99)], metrics=metrics(0, tokens=100, seconds=1, steps=100))
    assert server.tick(slots=[slot(100, busy=False)]).total.generated_tokens == 100


def test_requests_that_no_poll_saw_are_counted_from_the_totals():
    server = llama(metrics(0), [slot(0, busy=False)])
    done = metrics(0, tokens=100, seconds=0.45, steps=100, prompt=500, prompt_s=0.2)
    total = server.tick(slots=[slot(10, task=90, busy=False)], metrics=done).total
    assert (total.generated_tokens, total.requests) == (100, 10)
    assert (total.ttft.mean_s, total.itl.mean_s) == pytest.approx((0.02, 0.005), rel=1e-4)


def test_counters_of_six_digits_do_not_disturb_the_live_rate():
    base = 123_456_789
    server = llama(metrics(tokens=base, steps=base), [slot(0)])
    for second in range(1, 60):
        task, decoded = divmod(second * 30, 90)
        replies = {
            "slots": [slot(decoded + 1, task + 1)],
            "metrics": metrics(1, base + task * 90, 0, base + second * 30),
        }
        snapshot = server.tick(**replies)
        assert snapshot.now.decode_tokens_per_s <= 33
    assert snapshot.now.steps_per_s <= 33


def test_with_metrics_off_it_names_the_flag_and_uses_the_slots():
    server = llama(METRICS_OFF, [slot(10)])
    snapshot = server.tick(slots=[slot(40)])
    assert (snapshot.status, snapshot.now.decode_tokens_per_s, snapshot.running) == ("no_metrics", 30, 1)
    assert "--metrics" in snapshot.message
    assert "--metrics" in snapshot.missing["ttft_mean_s"]
    assert "decode_tokens_per_s" in snapshot.estimated  # a request's last tokens come after the last poll that saw it


def test_what_an_older_build_lacks_is_missing_with_the_way_to_get_it():
    snapshot = captures.play("llamacpp/parallel4")[10]
    assert (snapshot.kv_occupancy, snapshot.now.cache_hit_rate) == (None, None)
    assert "Upgrade" in snapshot.missing["kv_occupancy"]
    assert "--proxy" in snapshot.missing["cache_hit_rate"]


def test_the_prompts_in_an_old_builds_slots_go_nowhere():
    assert "garden story" in str(captures.load("llamacpp/old-b5649").replies["/slots"])
    assert "garden story" not in repr(captures.play("llamacpp/old-b5649"))


def test_a_scrape_behind_a_long_batch_is_not_down():
    snapshots = captures.play("llamacpp/long-prefill-stall")
    assert {snapshot.status for snapshot in snapshots} == {"ok"}
    assert sum(snapshot.in_long_batch for snapshot in snapshots) >= 5


def test_a_reused_slot_in_prefill_shows_no_tokens_of_the_request_before():
    slots = [
        each.replicas[0].latest.slots[0]
        for each in captures.play("llamacpp/stale-slot-in-prefill")
        if 4 < each.time_s < 12
    ]
    assert {(each.phase, each.generated_tokens) for each in slots} == {("prefill", 0)}


@pytest.mark.parametrize(
    ("local", "idle_holds", "occupancy", "is_estimate"),
    [(None, 0, 0.4, True), (None, 50, 0.1, True), (Local(shared_kv_pool=False), 0, 0.1, False)],
)
def test_the_pool_is_shared_unless_the_command_line_or_its_behaviour_says_not(
    local, idle_holds, occupancy, is_estimate
):
    slots = [slot(5, task=9, n_prompt_tokens=400), *[slot(0, busy=False, n_prompt_tokens=idle_holds)] * 3]
    snapshot = llama(metrics(prompt_tokens_cached_total=0), slots, local=local).first
    assert (snapshot.kv_occupancy, "kv_occupancy" in snapshot.estimated) == (occupancy, is_estimate)


def test_its_prompt_counter_already_leaves_out_cached_tokens():
    server = llama(metrics(prompt_tokens_cached_total=0), [slot(1)])
    now = server.tick(metrics=metrics(prompt=1000, prompt_tokens_cached_total=900)).now
    assert (now.prompt_tokens_computed, now.prompt_tokens_cached) == (1000, 900)


def test_a_sleeping_model_is_not_scraped():
    server = Watched({"/v1/models": models("llamacpp"), "/props": PROPS | {"is_sleeping": True}})
    assert [server.tick().status for _ in range(20)] == ["sleeping"] * 20
    assert set(server.endpoint.asked) == {"/v1/models", "/props"}


def test_an_idle_newer_build_is_asked_for_its_slots_only_once():
    server = llama(metrics(0, prompt_tokens_cached_total=0), [slot(0, busy=False, n_prompt_tokens=0)])
    assert [server.tick().kv_occupancy for _ in range(3)] == [0] * 3
    assert server.endpoint.asked.count("/slots") == 1


def test_slots_that_were_used_before_attaching_are_no_requests():
    def used(index):
        return slot(0, task=index, busy=False, n_prompt_tokens=90, n_prompt_tokens_processed=80)

    server = llama(metrics(0, prompt_tokens_cached_total=0), [used(index) for index in range(4)])
    slots = [slot(3, task=9, n_prompt_tokens=603, n_prompt_tokens_processed=600), *map(used, (1, 2, 3))]
    total = server.tick(slots=slots, metrics=metrics(prompt=600, prompt_s=6, prompt_tokens_cached_total=0)).total
    assert (total.requests, total.ttft.mean_s) == (1, pytest.approx(6))


@pytest.mark.parametrize(("pool_tokens", "occupancy"), [(None, 0.225), (2000, 0.45)])
def test_a_cap_on_each_slot_is_not_the_size_of_the_shared_pool(pool_tokens, occupancy):
    local = Local(shared_kv_pool=True, context_per_slot=1000, pool_tokens=pool_tokens)
    server = llama(metrics(4), [slot(5, task=index, n_prompt_tokens=225) for index in range(4)], local=local)
    assert server.first.kv_occupancy == pytest.approx(occupancy)


def test_ik_llamas_slot_repeats_no_tokens_while_it_reads_a_long_prompt():
    def ik_slot(task, state, decoded):
        return [{"id_task": task, "state": state, "next_token": {"has_next_token": bool(state), "n_decoded": decoded}}]

    server = llama(metrics(0, tokens=200, prompt=6000), ik_slot(1, 0, 200))
    for _ in range(3):
        server.tick(slots=ik_slot(2, 0, 200))
    server.tick(slots=ik_slot(2, 1, 50), metrics=metrics(1, tokens=200, prompt=12000, prompt_s=6))
    total = server.tick(slots=ik_slot(2, 0, 90), metrics=metrics(0, 290, 2, prompt=12000, prompt_s=6)).total
    assert (total.generated_tokens, total.requests) == (90, 1)
    assert total.prefill_share > 0.7  # most of the prompt was read while the slot looked idle


def test_it_says_that_a_scrape_zeroes_the_gauges_and_can_do_without():
    assert "--no-scrape" in llama(metrics(prompt_tokens_cached_total=0), [slot(5)]).first.side_effect
    server = Watched({"/v1/models": models("llamacpp"), "/props": PROPS, "/slots": [slot(5)]})
    server.endpoint.access = Access(may_scrape=False)
    server.tick()
    snapshot = server.tick(slots=[slot(25)])
    assert (snapshot.status, snapshot.now.decode_tokens_per_s, snapshot.side_effect) == ("ok", 20, None)
    assert "/metrics" not in server.endpoint.asked


def test_an_older_build_that_may_sleep_is_left_alone_until_it_works():
    local = Local(sleeps_when_idle=True)
    server = llama(metrics(0), [slot(0, busy=False)], local=local)
    server.endpoint.asked.clear()
    assert server.tick().now.decode_tokens_per_s == 0
    assert server.endpoint.asked == ["/props"]
    local.working = True
    assert server.tick(slots=[slot(5, task=2)], metrics=metrics(steps=5)).running == 1


def test_a_router_is_asked_only_about_loaded_models_and_never_to_load():
    def listed(**states):
        return {
            "data": [{"id": name, "status": {"value": state, "args": ["-np", "2"]}} for name, state in states.items()]
        }

    routes = {
        "/v1/models": models("llamacpp"),
        "/props": {"role": "router"},
        "/metrics": metrics(),
        "/slots": [slot(1)],
    }
    server = Watched(routes | {"/props?model=b&autoload=false": PROPS})
    assert server.tick(models=listed(a="unloaded", b="sleeping")).status == "sleeping"
    assert server.tick(models=listed(a="unloaded", b="loading")).status == "loading"
    assert not any("?" in path for path in server.endpoint.asked)
    snapshot = server.tick(models=listed(a="unloaded", b="loaded"))
    assert (snapshot.status, snapshot.info.model, snapshot.running) == ("ok", "b", 1)
    asked = [path for path in server.endpoint.asked if path.startswith(("/metrics", "/slots", "/props?"))]
    assert {path.partition("?")[2] for path in asked} == {"model=b&autoload=false"}


def test_ik_llama_marks_busy_slots_by_state_and_has_a_kv_gauge():
    def old_slot(decoded):
        return {"id_task": 1, "state": 1, "next_token": {"n_decoded": decoded}}

    server = llama(metrics(kv_cache_usage_ratio=0.25), [old_slot(5)])
    snapshot = server.tick(slots=[old_slot(25)])
    assert (snapshot.now.decode_tokens_per_s, snapshot.kv_occupancy) == (20, 0.25)


def test_the_last_tokens_of_a_request_whose_slot_is_reused_are_counted_in_their_own_poll():
    server = llama(metrics(), [slot(80, remain=20)])
    reused = server.tick(slots=[slot(10, task=2, remain=90)], metrics=metrics(tokens=100, seconds=3, steps=30))
    after = server.tick(slots=[slot(40, task=2, remain=60)], metrics=metrics(tokens=100, seconds=3, steps=60))
    assert [each.history[-1].decode_tokens_per_s for each in (reused, after)] == [30, 30]
