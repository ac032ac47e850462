"""One request on its way through the engine."""

from collections.abc import Callable, Sequence
from zlib import crc32

from msgspec import Struct, field

from phasetop.demo.settings import BLOCK_TOKENS


class Request(Struct, eq=False):
    """Its reply is settled beforehand; the engine decides only when each token appears."""

    arrived_s: float
    prompt_tokens: int
    reply_tokens: int
    block_hashes: list[int]  # of every full block of prompt and reply
    finish_reason: str = "stop"
    client: str | None = None  # of a background user
    on_finish: Callable[[float], None] | None = None

    blocks: list[int] = field(default_factory=list)
    computed_tokens: int = 0  # those whose KV is in `blocks`
    cached_tokens: int = 0  # found in the prefix cache at its first admission
    generated_tokens: int = 0
    decoding: bool = False  # false again while it recomputes after a preemption
    preemptions: int = 0
    scheduled_s: float | None = None
    outputs: list[tuple[float, int]] = field(default_factory=list)  # when, and how many tokens
    aborted: bool = False

    @property
    def length(self) -> int:
        return self.prompt_tokens + self.generated_tokens

    @property
    def finished(self) -> bool:
        return self.generated_tokens >= self.reply_tokens


def new_request(arrived_s: float, prompt: Sequence[int], reply: Sequence[int], salt: str = "") -> Request:
    tokens = (*prompt, *reply)
    hashes = []
    chain = crc32(salt.encode(errors="replace"))
    for start in range(0, len(tokens) - BLOCK_TOKENS + 1, BLOCK_TOKENS):
        # A block's KV depends on every token before it. Hashes of integers are the same in every process.
        chain = hash((chain, tokens[start : start + BLOCK_TOKENS]))
        hashes.append(chain)
    return Request(arrived_s, len(prompt), len(reply), hashes)
