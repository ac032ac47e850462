"""Cuts a passage to a number of tokens: by the server's tokenizer, or else by the counts in its replies."""

from collections.abc import Callable

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.stream import Question
from phasetop.monitor.probe.prompts import Passage
from phasetop.monitor.probe.results.sample import Content

_GUESSED_TOKENS_PER_CHAR: dict[Content, float] = {"prose": 0.24, "code": 0.32}
_TOKENS_PER_CHAR_RANGE = (0.05, 2.0)
_LEAST_CALIBRATION_CHARS = 200
_RESCALES = 3
_CLOSE_ENOUGH = 0.01
# A count under this share of the expected one means that the server cut the prompt.
_WHOLE_SHARE, _WHOLE_SHARE_OF_A_GUESS = 0.8, 0.4


class Sized(Struct, frozen=True):
    question: Question
    content: Content
    expected_tokens: int  # with the chat template
    tokenised: int | None  # the prompt alone, by the server's tokenizer
    calibrated: bool
    characters: int = 0  # of the passage, to ask it again with another ending

    def was_cut_to(self, reported_tokens: int) -> bool:
        share = _WHOLE_SHARE if self.calibrated else _WHOLE_SHARE_OF_A_GUESS
        return reported_tokens < share * self.expected_tokens


class Sizer:
    def __init__(self, count_tokens: Callable[[str], int | None]) -> None:
        self._count_tokens = count_tokens
        self._template_tokens = 0  # what the server adds to the tokenizer's count
        self._tiny: tuple[int, float] = (0, 0.0)  # characters and tokens, through which the line passes
        self._seen: dict[Content, tuple[int, float]] = {}  # characters and tokens beyond the tiny prompt's, summed

    def fit(self, passage: Passage, tokens: int, max_tokens: int, ending: int = 0, exact_length: bool = False) -> Sized:
        slope = self._slope(passage.content)
        frame = len(passage.question(0, max_tokens, ending).prompt)
        characters = max(round(self._tiny[0] + (tokens - self._tiny[1]) / slope) - frame, 0)
        for _ in range(1 + _RESCALES):
            sized = self.measure(passage.question(characters, max_tokens, ending, exact_length), passage.content)
            sized = replace(sized, characters=characters)
            miss = tokens - sized.expected_tokens
            if not sized.tokenised or abs(miss) <= max(_CLOSE_ENOUGH * tokens, 2) or (miss < 0 and not characters):
                break
            characters = max(characters + round(miss * len(sized.question.prompt) / sized.tokenised), 0)
        return sized

    def measure(self, question: Question, content: Content = "prose") -> Sized:
        counted = self._count_tokens(question.prompt)
        if counted is not None:
            return Sized(question, content, counted + self._template_tokens, counted, calibrated=True)
        return self.guess(question, content)

    def guess(self, question: Question, content: Content = "prose") -> Sized:
        expected = self._tiny[1] + (len(question.prompt) - self._tiny[0]) * self._slope(content)
        return Sized(question, content, max(round(expected), 1), None, calibrated=content in self._seen)

    def learn(self, sized: Sized, reported_tokens: int, is_tiny: bool) -> None:
        characters = len(sized.question.prompt)
        if is_tiny:
            self._tiny = (characters, reported_tokens)
            if sized.tokenised is not None:
                self._template_tokens = max(reported_tokens - sized.tokenised, 0)
        elif characters - self._tiny[0] >= _LEAST_CALIBRATION_CHARS:
            all_characters, all_tokens = self._seen.get(sized.content, (0, 0.0))
            self._seen[sized.content] = (
                all_characters + characters - self._tiny[0],
                all_tokens + reported_tokens - self._tiny[1],
            )

    def _slope(self, content: Content) -> float:
        if content not in self._seen:
            return _GUESSED_TOKENS_PER_CHAR[content]
        characters, tokens = self._seen[content]
        low, high = _TOKENS_PER_CHAR_RANGE
        return min(max(tokens / characters, low), high)
