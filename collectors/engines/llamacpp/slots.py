"""Follows each of llama-server's slots from poll to poll, and says what happened in between."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from phasetop.collectors.engines.llamacpp.replies import SlotState
from phasetop.collectors.readings.engine import Slot
from phasetop.collectors.readings.records import replace


class _Request(Struct):
    task: int | None
    tokens: int = 0
    decode_s: float = 0.0  # the time, and the gaps, between polls that both saw it decoding
    gaps: int = 0
    computed: int = 0
    cached: int = 0
    remaining: int | None = None  # the most tokens that it may still make, where it has a limit
    left_over: int | None = None  # the count of the request before it, which its slot may still show


class Activity(Struct):
    """What the slots did between two polls."""

    tokens: int = 0
    longest_run: int = 0  # the most tokens that one request made
    decode_s: float = 0.0
    gaps: int = 0
    started: int = 0
    first_token_counts: list[int] = field(default_factory=list)  # of each request newly seen with output
    newcomers: list[SlotState] = field(default_factory=list)
    ended: list[_Request] = field(default_factory=list)
    computed: int = 0
    cached: int = 0
    ran_throughout: bool = False
    prefilled_throughout: bool = False
    prefilling: int = 0
    decoding: int = 0
    slots: list[Slot] = field(default_factory=list)


class SlotTracker:
    def __init__(self) -> None:
        self._states: dict[int, SlotState] = {}
        self._requests: dict[int, _Request] = {}
        self._first_look = True

    def advance(self, states: Sequence[SlotState], elapsed_s: float, may_have_prefilled: bool) -> Activity:
        """`may_have_prefilled` is false where the metrics show that no prompt was finished in between."""
        activity = Activity()
        states = states if may_have_prefilled else [self._unstarted(state) for state in states]
        for state in states:
            activity.slots.append(self._follow(state, elapsed_s, activity))
        self._states = {state.index: state for state in states}
        self._first_look = False
        return activity

    def _unstarted(self, state: SlotState) -> SlotState:
        """While ik_llama.cpp reads a long prompt, its slot looks like that of a new request that is already over."""
        before = self._states.get(state.index)
        return replace(state, task=before.task) if before and state.is_ik and not state.busy else state

    def _came_and_went(self, state: SlotState, before: SlotState | None) -> bool:
        return not self._first_look and state.task is not None and (before is None or before.task != state.task)

    def _follow(self, state: SlotState, elapsed_s: float, activity: Activity) -> Slot:
        before, request = self._states.get(state.index), self._requests.pop(state.index, None)
        if request is not None and request.task != state.task:
            activity.ended.append(request)
            request = None
        continued = request is not None
        if request is None:
            if not (state.busy or self._came_and_went(state, before)):
                return Slot(state.index, "idle", state.context_limit, state.held)
            request = _Request(state.task, left_over=before.decoded if before else None)
            activity.started += 1
            activity.newcomers.append(state)

        had = request.tokens
        request.tokens = max(had, _tokens_of(request, state))
        made = request.tokens - had
        activity.tokens += made
        activity.longest_run = max(activity.longest_run, made)
        if not had and (made or not state.busy):
            activity.first_token_counts.append(made)
        _count_prompt(request, state, activity)
        request.remaining = 0 if not state.busy else state.remaining if request.tokens else None
        if not state.busy:
            activity.ended.append(request)
            return Slot(state.index, "idle", state.context_limit, state.held)

        self._requests[state.index] = request
        activity.ran_throughout |= continued
        if had:
            request.decode_s += elapsed_s
            request.gaps += made
            activity.decode_s += elapsed_s
            activity.gaps += made
        if request.tokens:
            activity.decoding += 1
        else:
            activity.prefilling += 1
            activity.prefilled_throughout |= continued
        speed = made / elapsed_s if had and elapsed_s > 0 else None
        phase: Literal["decode", "prefill"] = "decode" if request.tokens else "prefill"
        return Slot(state.index, phase, state.context_limit, state.held, state.cached, request.tokens, speed)


def _tokens_of(request: _Request, state: SlotState) -> int:
    if state.held is None:
        # A reused slot shows its previous request's count all through prefill.
        stale = state.busy and not request.tokens and (not state.has_next or _still_shows(request, state))
        return 0 if stale else state.decoded
    if state.busy or state.decoded or not (state.held and request.tokens):
        return state.decoded
    # The count returns to 0 at the end, but the slot still holds the prompt and all output but the last token.
    return state.held - request.computed - request.cached + 1 if request.computed else 0


def _still_shows(request: _Request, state: SlotState) -> bool:
    """A request that was cancelled leaves `has_next_token` set. Its count is stale until it is seen to move."""
    return state.decoded == request.left_over


def _count_prompt(request: _Request, state: SlotState, activity: Activity) -> None:
    computed, cached = max(request.computed, state.computed or 0), max(request.cached, state.cached or 0)
    activity.computed += computed - request.computed
    activity.cached += cached - request.cached
    request.computed, request.cached = computed, cached
