"""Which server is behind an address, which of its models is watched, and what happens when either changes."""

import itertools
import pkgutil

import pytest

from phasetop.collectors.completions import dialects
from phasetop.collectors.discovery.table import KINDS
from phasetop.collectors.engines.detect import adapter_of
from tests.servers import Watched, exposition, models


def vllm(prefix="vllm:", tokens=5_000_000):
    return exposition(prefix, {"num_requests_running": 0, "generation_tokens_total": tokens}, 'model_name="m"')


def llamacpp(**props):
    return {
        "/v1/models": models("llamacpp"),
        "/props": {"default_generation_settings": {"n_ctx": 4096}, "total_slots": 1, **props},
        "/metrics": exposition("llamacpp:", {"tokens_predicted_total": 3_000_000, "requests_processing": 0}),
        "/slots": [{"id": 0, "is_processing": False}],
    }


def listing(*entries):
    return {"data": list(entries)}


def transformers(**states):
    return listing(
        *(
            {"id": name, "object": "model", "created": 0, "owned_by": "", "status": {"value": state}}
            for name, state in states.items()
        )
    )


SERVERS = {
    "vLLM": {"/v1/models": models("vllm"), "/metrics": vllm()},
    "SGLang": {
        "/v1/models": models("sglang"),
        "/metrics": exposition("sglang:", {"num_running_reqs": 0, "generation_tokens_total": 70_000_000}),
    },
    "llama.cpp": llamacpp(),
    "LMDeploy": {"/v1/models": models("lmdeploy"), "/metrics": vllm("lmdeploy:", 9_000_000)},
    "TGI": {
        "/info": {"router": "text-generation-router", "model_id": "m"},
        "/metrics": exposition("tgi_", {"batch_current_size": 0, "queue_size": 0}),
    },
    "Ollama": {"/api/version": {"version": "0.24.0"}, "/api/ps": {"models": [{"name": "m:latest"}]}},
    "llama-swap": {
        "/v1/models": models("llama-swap"),
        "/running": {"running": [{"model": "model", "state": "ready"}]},
    },
    "LM Studio": {
        "/v1/models": models("organization_owner"),
        "/api/v0/models": listing({"id": "model", "type": "llm", "state": "loaded"}),
    },
    "TabbyAPI": {"/v1/models": models("tabbyAPI"), "/v1/model": {"id": "model"}},
    "KoboldCpp": {"/v1/models": models("koboldcpp")},
    "mlx-lm": {"/v1/models": listing({"id": "/models/m", "object": "model", "created": 1})},
    "Transformers": {"/v1/models": transformers(m="loaded")},
    "llama-cpp-python": {"/v1/models": models("me"), "/extras/tokenize": (405, "")},
    "OpenAI API": {"/v1/models": models("someone")},
}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_each_row_of_the_table_names_an_adapter_and_a_dialect(kind):
    assert adapter_of(kind).engine == kind.engine
    assert issubclass(pkgutil.resolve_name(f"{dialects.__name__}:{kind.dialect}"), dialects.Dialect)


@pytest.mark.parametrize(("before", "after"), list(itertools.permutations(SERVERS, 2)))
def test_a_server_replaced_between_two_polls_is_named_at_once_with_no_spike(before, after):
    watched = Watched(dict(SERVERS[before]))
    assert [watched.tick().info.title for _ in range(3)] == [before] * 3
    watched.routes.clear()
    watched.routes.update(SERVERS[after])
    fresh, snapshots = Watched(dict(SERVERS[after])).tick(), [watched.tick() for _ in range(3)]
    assert {(each.info.title, each.status) for each in snapshots} == {(after, fresh.status)}
    assert not snapshots[-1].total.generated_tokens


@pytest.mark.parametrize(
    ("routes", "engine", "flavour", "title"),
    [
        (SERVERS["llama.cpp"], "llamacpp", None, "llama.cpp"),
        (SERVERS["llama-swap"], "llamacpp", "llama-swap", "llama-swap"),
        (SERVERS["LM Studio"], "openai", "lmstudio", "LM Studio"),
        (llamacpp(system_prompt="", model_name="m"), "llamacpp", "ik_llama", "ik_llama.cpp"),
        (llamacpp() | {"/slots": [{"id": 0, "state": 0}]}, "llamacpp", "ik_llama", "ik_llama.cpp"),
        ({"/metrics": vllm("ray_vllm_")}, "vllm", None, "vLLM"),
        ({"/metrics": vllm("ray_vllm:")}, "vllm", None, "vLLM"),
    ],
)
def test_a_server_is_named_by_what_it_is(routes, engine, flavour, title):
    info = Watched(dict(routes)).tick().info
    assert (info.engine, info.flavour, info.title) == (engine, flavour, title)


@pytest.mark.parametrize("status", [401, 403, 404])
def test_an_unknown_server_that_refuses_is_asked_ever_less_often_and_still_found_later(status):
    paths = ("/v1/models", "/props", "/api/version", "/info", "/metrics")
    watched = Watched(dict.fromkeys(paths, (status, "no")))
    for _ in range(600):
        assert watched.tick().message
    assert watched.endpoint.asked.count("/v1/models") <= 14
    watched.routes.update(SERVERS["vLLM"])
    assert [watched.tick() for _ in range(61)][-1].status == "ok"


def test_lm_studio_is_watched_for_its_loaded_model_and_followed_to_the_next():
    def states(**loaded):
        embedder = {"id": "nomic", "type": "embeddings", "state": "loaded"}
        return listing(embedder, *({"id": name, "type": "llm", "state": state} for name, state in loaded.items()))

    watched = Watched(SERVERS["LM Studio"] | {"/api/v0/models": states(a="not-loaded", b="loaded")})
    assert watched.tick().info.model == "b"
    watched.routes["/api/v0/models"] = states(a="loaded", b="loaded")
    assert [watched.tick().info.model for _ in range(2)] == ["a", "a"]
    watched.routes["/api/v0/models"] = states(a="not-loaded", b="not-loaded")
    assert watched.tick().status == "sleeping"


def test_transformers_is_watched_for_its_loaded_model():
    info = Watched({"/v1/models": transformers(big="unloaded", small="loaded")}).tick().info
    assert (info.model, info.model_path) == ("small", "small")


def test_a_list_that_does_not_say_what_is_loaded_names_no_model():
    snapshot = Watched({"/v1/models": listing({"id": "a"}, {"id": "b"})}).tick()
    assert snapshot.info.model is None and "--served-model" in snapshot.message


def test_ollama_is_watched_for_the_model_that_writes_and_was_last_used():
    def loaded(**expiries):
        return {"models": [{"name": name, "expires_at": at} for name, at in expiries.items()]}

    watched = Watched(SERVERS["Ollama"] | {"/api/ps": loaded(embedder="1", a="1", b="1")})
    assert watched.tick().info.model == "a"
    watched.routes["/api/ps"] = loaded(embedder="2", a="1", b="2")
    assert [watched.tick().info.model for _ in range(2)] == ["b", "b"]
    watched.routes["/api/ps"] = loaded(embedder="3")
    assert "Only embedding models" in watched.tick().message


@pytest.mark.parametrize(
    "listed",
    [
        [{"id": "qwen", "meta": {"llamaswap": {"aliases": ["gpt-4o"]}}}],
        [{"id": "qwen"}, {"id": "gpt-4o", "meta": {"llamaswap": {"modelID": "qwen"}}}],
    ],
)
def test_an_alias_on_llama_swap_names_its_model(listed):
    routes = {
        "/v1/models": listing(*({**entry, "owned_by": "llama-swap"} for entry in listed)),
        "/running": {"running": [{"model": "qwen", "state": "ready"}]},
    }
    assert Watched(routes, served_model="gpt-4o").tick().info.model == "qwen"


@pytest.mark.parametrize("wanted", [None, "qwen", "gpt-4o"])
def test_the_router_is_watched_for_a_model_that_writes_also_under_an_alias(wanted):
    entries = listing(
        {"id": "bge", "status": {"value": "loaded", "args": ["llama-server", "--embeddings"]}},
        {"id": "qwen", "aliases": ["gpt-4o"], "status": {"value": "loaded", "args": ["llama-server"]}},
    )
    watched = Watched(llamacpp(role="router") | {"/models": entries}, served_model=wanted)
    snapshot = watched.tick()
    assert (snapshot.status, snapshot.info.model) == ("ok", "qwen")
    assert "/metrics?model=qwen&autoload=false" in watched.endpoint.asked
