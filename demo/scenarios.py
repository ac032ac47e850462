"""Server settings and traffic. Whatever goes wrong in a scenario follows from these alone."""

from collections.abc import Mapping

from msgspec import Struct, field

from phasetop.demo.settings import Card, EngineSettings, Model
from phasetop.demo.traffic import Users

DEFAULT_SCENARIO = "healthy"


class Scenario(Struct, frozen=True):
    description: str
    traffic: tuple[Users, ...] = ()
    engine: EngineSettings = field(default_factory=EngineSettings)
    card: Card = field(default_factory=Card)
    model: Model = field(default_factory=Model)
    warm_up_s: float = 40.0  # simulated before anyone looks, so that queues, caches and heat have built up
    seed: int = 1


SCENARIOS: Mapping[str, Scenario] = {
    "healthy": Scenario(
        "Chats and questions about documents on a server with room to spare",
        (
            Users(12, message_tokens=(30, 300), turns=(3, 8), pause_s=(0.3, 3.0)),
            Users(
                5, "doc-search", document_tokens=(1200, 3200), reply_tokens=(50, 180), turns=(1, 3), pause_s=(0.5, 4.0)
            ),
        ),
    ),
    "queueing": Scenario(
        "More users than slots, while most of the KV pool stands empty",
        (Users(26, document_tokens=(0, 800), turns=(2, 4), pause_s=(0.2, 2.0)),),
        EngineSettings(slots=12),
    ),
    "kv-exhaustion": Scenario(
        "Long answers outgrow a small KV pool, so requests are preempted and computed again",
        (Users(24, "batch-job", system_tokens=200, message_tokens=(100, 500), reply_tokens=(100, 900), turns=(1, 1)),),
        EngineSettings(kv_pool_tokens=8192, context_limit=8192),
    ),
    "defeated-cache": Scenario(
        "An agent puts the time near the start of its prompt, so every turn computes its whole history again",
        (
            Users(
                2,
                "coding-agent",
                system_tokens=6000,
                message_tokens=(150, 450),
                reply_tokens=(30, 90),
                turns=(20, 28),
                pause_s=(0.5, 2.0),
                stamp_at_token=400,
            ),
        ),
        warm_up_s=15.0,
    ),
    "prefill-stall": Scenario(
        "Very long prompts take whole steps for themselves, and everyone else's stream stutters",
        (
            Users(6, reply_tokens=(200, 500), turns=(2, 4), pause_s=(0.2, 1.0)),
            Users(
                1, "summarise", document_tokens=(18000, 24000), reply_tokens=(20, 50), turns=(1, 1), pause_s=(1.5, 3.5)
            ),
        ),
        EngineSettings(step_token_budget=8192),
    ),
    "thermal-throttling": Scenario(
        "A choked cooler holds the GPU at its temperature limit, on half its clock",
        (Users(10),),
        card=Card(ambient_c=36.0, degrees_per_watt=0.36),
    ),
    "cpu-offload": Scenario(
        "Part of the weights stays in RAM and crosses PCIe on every step",
        (Users(6, reply_tokens=(40, 140)),),
        EngineSettings(cpu_offload_bytes=3 << 30),
    ),
    "idle": Scenario("Nobody else is using the server: press p to probe it", warm_up_s=0.0),
}
