"""What a prompt's change cost, and whether the server read the whole prompt."""

from phasetop.collectors.proxy.changes import Match
from phasetop.collectors.proxy.prompts import Prompt
from phasetop.collectors.readings.request import CacheMiss, MissCause, Request

TOKENS_PER_WORD = 1.15  # where the server gives no count
_FEWEST_TOKENS_PER_WORD = 0.7  # a tokenizer may join a word and its punctuation
_LEAST_TOKENS = 64  # fewer are lost to a template's own changes, or to the cache's block size
_MOSTLY = 0.5
_LEAST_GROWTH_WORDS = 32


def truncated_from(prompt: Prompt, tokens: int, match: Match | None, server_says_so: bool) -> int | None:
    """About how many tokens were sent, if the server's count, `tokens`, is too low for the text."""
    sent = round(TOKENS_PER_WORD * prompt.words)
    if server_says_so or tokens + _LEAST_TOKENS < _FEWEST_TOKENS_PER_WORD * prompt.words:
        return max(sent, tokens + 1)
    if match and match.change is None and (before := match.earlier.prompt_tokens):
        # A chat that has grown while its count has not has lost its oldest turns.
        growth = prompt.words - match.earlier.prompt.words
        if growth >= _LEAST_GROWTH_WORDS and tokens - before < _MOSTLY * _FEWEST_TOKENS_PER_WORD * growth:
            return max(before + round(TOKENS_PER_WORD * growth), tokens + 1)
    return None


class MissJudge:
    def __init__(self) -> None:
        self._cold_s_per_token: float | None = None  # the quickest that a prompt like no other was read

    def miss(self, request: Request, prompt: Prompt, match: Match | None, was_alone: bool) -> CacheMiss | None:
        """`was_alone`: no other request was in flight when it began, so its TTFT holds no wait."""
        tokens = request.prompt_tokens
        if not tokens or request.truncated_from_tokens:
            return None
        if match is None:
            self._learn_cold_speed(request, tokens)
            return None
        if match.earlier.read_s is None or match.earlier.read_s > request.began_s:
            return None  # it could not have been in the cache yet
        same_start, known = (tokens * amount / prompt.length for amount in (match.same_start, match.same_anywhere))
        cached = request.cached_tokens
        if cached is None:
            cached = 0 if self._was_read_cold(request, tokens, same_start) else round(same_start)
        cause, again = _cause(match, same_start, known, cached), round(known - cached)
        if cause is None or again < _LEAST_TOKENS:
            return None
        prefill_s = request.server_prefill_s or (request.ttft_s if was_alone else None)
        seconds = prefill_s and prefill_s * again / (tokens - cached)
        return CacheMiss(cause, match.earlier.id, again, seconds, estimated=request.cached_tokens is None)

    def _learn_cold_speed(self, request: Request, tokens: int) -> None:
        if request.server_prefill_s and tokens >= 4 * _LEAST_TOKENS:
            seconds = request.server_prefill_s / tokens
            self._cold_s_per_token = min(self._cold_s_per_token or seconds, seconds)

    def _was_read_cold(self, request: Request, tokens: int, same_start: float) -> bool:
        """Ollama counts no cached tokens, but a prompt that is mostly old and takes as long as a new one had none."""
        if not (self._cold_s_per_token and request.server_prefill_s) or same_start < 0.8 * tokens:
            return False
        return request.server_prefill_s >= 0.8 * self._cold_s_per_token * tokens


def _cause(match: Match, same_start: float, known: float, cached: int) -> MissCause | None:
    """Of the larger loss: the text after the change that the server had read, or the unchanged text before it."""
    after_change, before_change = known - max(same_start, cached), same_start - cached
    if match.cause and after_change >= max(before_change, _LEAST_TOKENS):
        return match.cause
    if before_change < _MOSTLY * same_start:
        return None
    return "evicted" if match.has_others_between else "not_cached"
