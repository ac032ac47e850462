"""A prefix cache that should be saving work, and is not."""

from collections.abc import Sequence

from phasetop.collectors.readings.request import CacheMiss, Request
from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import MOVE_CHANGING_TEXT, Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.cache_sizes import judge_by_sizes
from phasetop.monitor.diagnosis.signs.proxied import proxied_requests
from phasetop.monitor.formats.numbers import (
    count,
    counted,
    duration,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.request_phrases import describe_miss, place_of

_SHOWN_S = 120.0  # an agent thinks between its turns
_NOTICED_S, _NOTICED_TOKENS = 0.4, 1024
_PROOF_OF_A_FIX = 2  # long prompts in a row, with no miss
_WHAT_HAPPENED = {
    "text_changed": "text changes early",
    "tools_reordered": "tools are reordered",
    "history_rewritten": "history is rewritten",
    "evicted": "chats evict each other",
    "not_cached": "nothing is reused",
}


def _check(context: RuleContext) -> Outcome:
    """The proxy has read the prompts, so where it sees them the guess from their sizes gives way."""
    requests = proxied_requests(context, _SHOWN_S)
    if not requests:
        return judge_by_sizes(context)
    for index, request in enumerate(requests):
        if request.cache_miss is not None and not _is_fixed(request, requests[:index]):
            return _fault(context, request, request.cache_miss, requests)
    if len(requests) < 2:
        return Unseen("it takes two requests to tell")
    # Without the server's count, an eviction looks like any other request.
    is_counted = any(each.cached_tokens is not None for each in requests)
    return CLEAR if is_counted else Unseen("no prompt changed, but the replies do not say what was cached")


def _prompts(context: RuleContext) -> Unseen | None:
    return None if proxied_requests(context, _SHOWN_S) else needs.prompt_sizes(context)


def _is_fixed(missed: Request, later: Sequence[Request]) -> bool:
    least_bytes = (missed.request_bytes or 0) / 2
    alike = [each for each in later if each.client == missed.client and (each.request_bytes or 0) >= least_bytes]
    return len(alike) >= _PROOF_OF_A_FIX


def _fault(context: RuleContext, request: Request, miss: CacheMiss, requests: Sequence[Request]) -> Fault:
    times = sum(each.cache_miss is not None and each.cache_miss.cause == miss.cause for each in requests)
    noticed = miss.tokens >= _NOTICED_TOKENS if miss.seconds is None else miss.seconds >= _NOTICED_S
    # An agent compacts its history now and then, and that is meant.
    is_meant = miss.cause == "history_rewritten" and times == 1
    is_off = context.launch.prefix_caching is False
    lost = duration(miss.seconds) if miss.seconds else f"{count(miss.tokens)} tokens"
    return Fault(
        "warning" if noticed and not is_meant else "info",
        f"Cache {'is off' if is_off else 'defeated: ' + _WHAT_HAPPENED[miss.cause]}, {lost} a turn",
        (describe_miss(request), f"So it went with {times} of the last {counted(len(requests), 'request')}."),
        cause="off" if is_off else miss.cause,
        cost=f"{lost} more before each such reply",
        weight=miss.tokens,
        blanks={
            "place": place_of(request.prompt_change) if request.prompt_change else "",
            "slots": (context.launch.slots or 1) + 1,
        },
    )


RULE = Rule(
    "cache_defeated",
    "a defeated cache",
    _check,
    needs=(needs.real_users, _prompts),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice("keep the start fixed", MOVE_CHANGING_TEXT),
        "off": Advice("turn it on", "Turn the server's prefix cache on."),
        "text_changed": Advice(
            "move it to the end",
            "In the client, move what changes just after {place} (a clock, a counter, a checksum) to the end of the "
            "prompt. --show-text shows the words.",
        ),
        "tools_reordered": Advice(
            "sort the tools", "In the client, send the tools in the same order every time, for example sorted by name."
        ),
        "history_rewritten": Advice(
            "only append",
            "In the client, only append to the history. Where it must be trimmed, cut much of it at once and seldom, "
            "not a little each turn.",
        ),
        "not_cached": Advice(
            "turn the cache on",
            "The prompt did not change. Check that the prefix cache is on, that the model stays loaded, and that no "
            "other client uses the server past the proxy.",
        ),
        "evicted": Advice(
            "enlarge the cache",
            "The prompt did not change. Give the server's prefix cache more memory, or run fewer chats on it.",
        ),
    },
    explanation=Explanation(
        title="Prefix cache defeated",
        what="The server computes again what it had already read, because something changes early in each prompt or "
        "another chat has taken its place.",
        how="With --proxy, each prompt is set against the earlier ones, which shows the place and the cause after "
        "two requests. Without it only sizes are seen: prompts grow turn by turn while their cached part does "
        "not, or prompts of one length stop hitting the cache. Misses alone prove nothing.",
        helps="Put whatever changes at the end of the prompt, keep the tools in one order, only append to the "
        "history, and give each chat a slot or room in the cache.",
        aliases=("prompt change", "prompt_change"),
    ),
)
