"""The probe's prompts: a nonce, natural text of any length, and a task that asks for a long answer."""

import functools
import random
import secrets
from importlib import resources

from msgspec import Struct, field

from phasetop.collectors.readings.stream import Question
from phasetop.monitor.probe.results.sample import Content

SANITY_WORDS = ("paris", "lantern")

# What is asked, and how a reply might begin for a route that only continues text.
_TASKS: dict[Content, tuple[tuple[str, str], ...]] = {
    "prose": (
        ("Now write a long story about a harbour town in winter.", "That winter, the people of the harbour"),
        ("Explain at length how a forest grows back after a fire.", "In the first year after a fire, the"),
        ("Describe in detail a journey on foot across high mountains.", "We set out before sunrise, and the"),
        ("Give a long account of how printing changed daily life.", "Before there were printed books, most"),
        ("Tell the full history of an imaginary travelling circus.", "The circus was founded by a young"),
        ("Compose a long letter to a friend about learning to sail.", "Dear Anna, it is three months since I"),
        ("Set out a thorough guide to planning a vegetable garden.", "The first thing to think about is the"),
    ),
    "code": (
        ("Now write a complete Python module that schedules buses.", "import datetime\n\nclass Timetable:\n    def"),
        ("Write a long Python program that keeps a shop's accounts.", "import csv\n\ndef read_ledger(path):\n    with"),
        ("Implement a full text adventure game in Python.", "import random\n\nclass Room:\n    def"),
    ),
}


def _nonce() -> str:
    # From the operating system: a seeded one would find the last run's prompts in the cache.
    return secrets.token_hex(5)


class Passage(Struct, frozen=True):
    """Text without end. A longer cut of it begins with every shorter one, so they share a cached prefix."""

    number: int  # picks the order of the paragraphs, and the first task
    content: Content = "prose"
    nonce: str = field(default_factory=_nonce)

    def question(self, characters: int, max_tokens: int, ending: int = 0, exact_length: bool = False) -> Question:
        tasks = _TASKS[self.content]
        task, opening = tasks[(self.number + ending) % len(tasks)]
        parts = (self.nonce, self._text(characters), task)
        return Question("\n\n".join(filter(None, parts)), opening, max_tokens, exact_length, self.nonce)

    def _text(self, characters: int) -> str:
        paragraphs, order = list(_paragraphs(self.content)), random.Random(self.number)
        text = ""
        while len(text) <= characters:
            order.shuffle(paragraphs)
            text += "\n\n".join(paragraphs) + "\n\n"
        return text[: characters + 1].rpartition(" ")[0].rstrip()


def tiny_question(max_tokens: int) -> Question:
    nonce = _nonce()
    return Question(f"{nonce}\nTell a story.", "Once upon a", max_tokens, cache_key=nonce)


def sanity_question(max_tokens: int) -> Question:
    """No arithmetic, which a small but sound model gets wrong, and no bare nonce, which it echoes."""
    nonce = _nonce()
    prompt = f"Ticket {nonce}.\n\nWhat is the capital of France? Also say the word lantern."
    return Question(prompt, "The capital of France is", max_tokens, cache_key=nonce)


@functools.cache
def _paragraphs(content: Content) -> tuple[str, ...]:
    text = resources.files("phasetop.monitor.probe").joinpath(f"{content}.txt").read_text(encoding="utf-8")
    return tuple(text.strip().split("\n\n"))
