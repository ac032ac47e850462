import pytest

from bench import captures
from phasetop.monitor.pipeline import ProbeEvent
from phasetop.monitor.snapshot.server import ProbeSpeeds
from tests.servers import Watched, exposition, models


def timed(name, seconds, count, labels=""):
    return {f"{name}_sum{labels}": seconds, f"{name}_count{labels}": count}


@pytest.mark.parametrize(("accepted", "itl_s"), [(0, 0.02), (160, 0.01)])
def test_tgi_from_its_first_use(accepted, itl_s):
    server = Watched({"/info": {"router": "text-generation-router", "model_id": "org/m"}, "/metrics": ""})
    assert server.tick().running == 0
    values = timed("batch_inference_duration", 0.2, 2, '{method="prefill"}') | {"batch_current_size": 4}
    values |= timed("batch_inference_duration", 0.8, 40, '{method="decode"}') | timed("request_queue_duration", 1, 2)
    snapshot = server.tick(metrics=exposition("tgi_", values | timed("request_skipped_tokens", accepted, 160)))
    now = snapshot.now
    assert (now.prefill_share, now.itl.mean_s, now.ttft.mean_s) == pytest.approx((0.2, itl_s, 0.6))
    assert (now.decode_tokens_per_s, now.steps_per_s, snapshot.info.model) == (160 + accepted, 42, "org/m")
    assert "ttft_mean_s" in snapshot.estimated


@pytest.mark.parametrize("prefix", ["trtllm_", ""])
def test_tensorrt_llm_is_read_without_draining_its_statistics(prefix):
    def at(requests):
        values = {"generation_tokens_total": 100 * requests, "prompt_tokens_total": 1000 * requests}
        values |= {"prompt_cached_tokens_total": 250 * requests, "e2e_request_latency_seconds_count": requests}
        return exposition(prefix, values | timed("time_to_first_token_seconds", 0.3 * requests, requests))

    server = Watched({"/prometheus/metrics": at(1), "/metrics": "[]"})
    server.tick()
    snapshot = server.tick(**{"prometheus/metrics": at(3)})
    assert (snapshot.info.engine, snapshot.now.decode_tokens_per_s, snapshot.now.cache_hit_rate) == (
        "trtllm",
        200,
        0.25,
    )
    assert "enable_iter_perf_stats" in snapshot.missing["running"]
    assert "/metrics" not in server.endpoint.asked


def test_lmdeploys_iteration_count_is_not_taken_for_steps():
    def at(tokens):
        values = {"num_requests_running": 4, "generation_tokens_total": tokens, "iteration_tokens_total_count": tokens}
        return exposition("lmdeploy:", values | timed("iter_token_latency", tokens * 0.02, tokens), 'engine="0"')

    server = Watched({"/metrics": at(0)})
    server.tick()
    now = server.tick(metrics=at(200)).now
    assert (now.decode_tokens_per_s, now.steps_per_s, now.itl.mean_s) == (200, 50, 0.02)


def test_ollama_shows_its_loaded_model_and_why_it_has_no_live_figures():
    snapshots = captures.play("ollama/chat")
    assert (snapshots[0].status, snapshots[0].info.version) == ("sleeping", "0.24.0")
    info = snapshots[-1].info
    assert (snapshots[-1].status, info.model, info.context_limit, info.gpu_share) == ("ok", "smol1:latest", 4096, 0)
    assert snapshots[-1].now.decode_tokens_per_s is None
    assert "probe" in snapshots[-1].missing["decode_tokens_per_s"]


def test_ollama_counts_a_reload_and_keeps_no_system_prompt():
    def loaded(context):
        return {"models": [{"name": "m:latest", "size": 100, "size_vram": 60, "context_length": context}]}

    shown = {"system": "secret orders", "model_info": {"general.architecture": "llama", "tokenizer.ggml.tokens": ["a"]}}
    server = Watched({"/api/version": {"version": "0.24.0"}, "/api/ps": loaded(4096), "/api/show": shown})
    assert server.tick().info.gpu_share == 0.6
    assert server.tick(**{"api/ps": loaded(8192)}).restarts == 1
    assert server.source.adapter.model_description == {"model_info": {"general.architecture": "llama"}}
    assert server.endpoint.asked.count("/api/show") == 1


def test_llama_swap_shows_loaded_models_only():
    server = Watched({"/v1/models": models("llama-swap", "unloaded"), "/running": {"running": []}})
    assert (server.tick().status, server.tick().info.model) == ("sleeping", None)
    snapshot = server.tick(running={"running": [{"model": "a", "state": "ready", "proxy": "http://localhost:1"}]})
    assert (snapshot.info.model, snapshot.info.other_models) == ("a", ())


@pytest.mark.parametrize(("owner", "title"), [("organization_owner", "LM Studio"), ("someone", "OpenAI API")])
def test_any_other_server_has_a_model_and_takes_its_latency_from_the_last_probe(owner, title):
    server = Watched({"/v1/models": models(owner, "m")})
    snapshot = server.tick()
    assert (snapshot.info.engine, snapshot.info.title, snapshot.info.model) == ("openai", title, "m")
    assert "probe" in snapshot.message
    server.analysis.add(ProbeEvent(snapshot.time_s, False, ProbeSpeeds(ttft_s=0.5, decode_tokens_per_s=50)))
    later = server.tick(30)
    assert (later.now.ttft.mean_s, later.now.itl.mean_s, later.probe_age_s) == (0.5, 0.02, 30)
    assert "itl_mean_s" in later.estimated


def test_ollama_is_asked_again_for_a_shape_that_it_failed_to_give():
    routes = {"/api/version": {"version": "1"}, "/api/ps": {"models": [{"name": "m"}]}, "/api/show": (500, "busy")}
    server = Watched(routes)
    server.tick()
    server.tick(6, **{"api/show": {"model_info": {"general.architecture": "llama"}}})
    assert server.source.adapter.model_description == {"model_info": {"general.architecture": "llama"}}
