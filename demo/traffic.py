"""Background users. Each waits for a reply before asking again, so even a slow server's queue has an end."""

from collections.abc import Callable
from random import Random

from msgspec import Struct

from phasetop.demo.request import Request, new_request

_STAMP_TOKENS = 8


class Users(Struct, frozen=True):
    """People, or agents, with the same habits. A pair is the least and the most."""

    count: int
    client: str = "chat-ui"  # their program
    system_tokens: int = 400  # a prompt that they all share
    document_tokens: tuple[int, int] = (0, 0)  # pasted at the start of a conversation
    message_tokens: tuple[int, int] = (20, 160)
    reply_tokens: tuple[int, int] = (60, 320)
    turns: tuple[int, int] = (2, 6)
    pause_s: tuple[float, float] = (0.3, 4.0)
    stamp_at_token: int | None = None  # where their client writes the time of day into every prompt


class User:
    def __init__(
        self, habits: Users, system: list[int], random: Random, longest_tokens: int, submit: Callable[[Request], None]
    ) -> None:
        self._habits = habits
        self._system = system
        self._random = random
        self._longest_tokens = longest_tokens
        self._submit = submit
        self._history: list[int] = []
        self._turns_left = 0

    def ask_after_pause(self, now_s: float) -> None:
        habits, random = self._habits, self._random
        message = self._text(habits.message_tokens)[: self._longest_tokens // 2]
        reply = self._text(habits.reply_tokens)[: self._longest_tokens // 2]
        room = self._longest_tokens - len(message) - len(reply)
        if not self._turns_left or len(self._history) > room:
            self._history = (self._system + self._text(habits.document_tokens))[: max(room, 0)]
            self._turns_left = random.randint(*habits.turns)
        self._turns_left -= 1
        prompt = self._history + message
        if (start := habits.stamp_at_token) is not None:
            prompt[start : start + _STAMP_TOKENS] = unique_text(random, _STAMP_TOKENS)
        self._history = prompt + reply
        request = new_request(now_s + random.uniform(*habits.pause_s), prompt, reply)
        request.client, request.on_finish = habits.client, self.ask_after_pause
        self._submit(request)

    def _text(self, tokens: tuple[int, int]) -> list[int]:
        return unique_text(self._random, self._random.randint(*tokens))


def unique_text(random: Random, tokens: int) -> list[int]:
    """Nobody reads these tokens; it matters only that the cache has not seen them."""
    start = random.getrandbits(56)
    return list(range(start, start + tokens))
