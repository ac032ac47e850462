"""What is wrong in each capture and simulation, if anything. Model-labelled, from how each was set up."""

from phasetop.demo.scenarios import SCENARIOS, Scenario
from phasetop.demo.settings import EngineSettings
from phasetop.demo.traffic import Users

_QUEUES = "queueing saturated saturated_decode saturated_four saturated_lockstep saturated_short saturated_uncached"
_SOUND_VLLM = (
    "closed_loop_big_batches conversation data_parallel long_prompts mixed open_loop restart "
    "rust_frontend shared_prefix spec_decode steady_decode two_api_servers unrelated_documents"
)
_SOUND_LLAMACPP = (
    "new-speculative old-b5649 parallel4 single-stream speculative-ngram stale-slot-in-prefill v1-chat v1-three-users"
)

CAPTURES: dict[str, str | None] = {
    **{f"vllm/{name}": "queueing" for name in _QUEUES.split()},
    "vllm/client_abort": "abandoned_requests",
    "vllm/preemption": "kv_exhausted",
    "vllm/defeated_cache": "cache_defeated",
    "llamacpp/queue-parallel1": "queueing",
    "llamacpp/long-prefill-stall": "prefill_stalls_decode",
    "llamacpp/new-mixed": "prefill_stalls_decode",
    "llamacpp/cache-hit-then-defeated": "cache_defeated",
    "llamacpp/load-kvfull-restart": "kv_exhausted",
    "llamacpp/cpu-hog": "cpu_contention",
    **{f"vllm/{name}": None for name in _SOUND_VLLM.split()},
    **{f"llamacpp/{name}": None for name in _SOUND_LLAMACPP.split()},
    "sglang/queueing": "queueing",
    **{f"sglang/{name}": None for name in ("chat", "long-prompts", "three-users")},
    "ollama/chat": None,
}
HIDDEN_FAULTS = {
    "llamacpp/cache-hit-then-defeated": "its build counts no cached tokens",
    "llamacpp/load-kvfull-restart": "its build reports no KV use and no failed requests",
    "llamacpp/cpu-hog": "a capture holds the server's replies, and a hog shows only on its machine",
}

SCENARIO_FAULTS = {
    "queueing": "queueing",
    "kv-exhaustion": "kv_exhausted",
    "defeated-cache": "cache_defeated",
    "prefill-stall": "prefill_stalls_decode",
    "thermal-throttling": "throttled",
    "cpu-offload": "cpu_offload",
}

_BRIEF = {"reply_tokens": (30, 90), "pause_s": (0.5, 2.0)}
HEALTHY_LOADS = {
    "the demo": SCENARIOS["healthy"],
    "one user": Scenario("", (Users(1, pause_s=(0.5, 8.0)),), warm_up_s=0),
    "a full batch": Scenario("", (Users(16, pause_s=(0.0, 0.1)),), EngineSettings(slots=16), warm_up_s=0),
    "agents with a working cache": Scenario(
        "", (Users(2, system_tokens=6000, message_tokens=(150, 900), turns=(10, 20), **_BRIEF),), warm_up_s=0
    ),
    "unrelated documents": Scenario(
        "", (Users(1, document_tokens=(3000, 12000), turns=(1, 1), **_BRIEF),), warm_up_s=0
    ),
    "questions about documents": Scenario(
        "", (Users(2, document_tokens=(3000, 8000), turns=(1, 4), **_BRIEF),), warm_up_s=0
    ),
    "speculation": Scenario("", (Users(2),), EngineSettings(draft_tokens=3), warm_up_s=0),
}
