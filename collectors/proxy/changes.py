"""Sets a prompt against the earlier ones: which is most like it, where they part, and why."""

import os
from collections.abc import Sequence

from msgspec import Struct

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.proxy.prompts import BLOCK, Part, Prompt
from phasetop.collectors.readings.request import Excerpt, MissCause, PromptChange

_KEPT_PROMPTS, _KEPT_CHARACTERS = 64, 8_000_000
_ALIKE = 0.5  # of the shorter prompt
_SAME_SIZE = 0.2
_EXCERPT = 60  # characters on each side


class Seen(Struct):
    """An earlier request. The last two are filled in from its reply."""

    id: int
    model: str | None
    prompt: Prompt
    read_s: float | None = None  # by then the server had read it
    prompt_tokens: int | None = None


class Match(Struct, frozen=True):
    """With the earlier prompt that is most like it. Amounts are characters."""

    earlier: Seen
    same_start: int
    same_anywhere: int
    has_others_between: bool
    change: PromptChange | None = None  # None where one prompt only extends the other
    cause: MissCause | None = None
    excerpt: Excerpt | None = None


class PromptMemory:
    def __init__(self) -> None:
        self._seen: list[Seen] = []

    def add(self, new: Seen) -> Match | None:
        """None for a prompt that is like no other."""
        prompt, found = new.prompt, None
        likeness = {each.id: _shared_anywhere(prompt, each.prompt) for each in self._seen if each.model == new.model}
        most = max(likeness.values(), default=0)
        rivals = [each for each in self._seen if likeness.get(each.id) == most]
        if best := max(rivals, key=lambda each: (_parting(prompt, each.prompt)[1], each.id), default=None):
            found = _match(prompt, best, most, has_others_between=best is not self._seen[-1])
        self._seen.append(new)
        while len(self._seen) > 2 and self._is_overfull():
            del self._seen[0]
        return found

    def forget(self, seen: Seen) -> None:
        """For a prompt that the server refused, and so never read."""
        self._seen = [each for each in self._seen if each is not seen]

    def _is_overfull(self) -> bool:
        return len(self._seen) > _KEPT_PROMPTS or sum(each.prompt.length for each in self._seen) > _KEPT_CHARACTERS


def _shared_anywhere(new: Prompt, old: Prompt) -> int:
    return min(new.length * len(new.pieces & old.pieces) // len(new.pieces), old.length)


def _parting(new: Prompt, old: Prompt) -> tuple[int | None, int]:
    """The index of the first part that differs, if one does, and the characters before the difference."""
    same = 0
    for index, (ours, theirs) in enumerate(zip(new.parts, old.parts, strict=False)):
        if ours.same_as(theirs):
            same += ours.length
            continue
        start = ours.shared_start(theirs)
        # The last block of a text that has only grown has another hash.
        has_grown = ours.at == "prompt" and ours.length != theirs.length and start > 0
        return None if has_grown and min(ours.length, theirs.length) - start < BLOCK else index, same + start
    return None, same


def _match(new: Prompt, earlier: Seen, shared: int, has_others_between: bool) -> Match | None:
    old = earlier.prompt
    index, same_start = _parting(new, old)
    shared = max(shared, same_start)
    if shared < _ALIKE * min(new.length, old.length):
        return None
    if index is None:
        return Match(earlier, same_start, same_start, has_others_between)
    ours, theirs = new.parts[index], old.parts[index]
    # Where a tool was taken away, what stands in its place is not what changed.
    at = theirs if theirs.at.startswith("tools") and not ours.at.startswith("tools") else ours
    change = PromptChange(earlier.id, at.at, ours.shared_start(theirs), at.role)
    cause = _cause(new.parts[index:], old.parts[index:])
    return Match(earlier, same_start, shared, has_others_between, change, cause, _excerpt(ours, theirs))


def _cause(ours: Sequence[Part], theirs: Sequence[Part]) -> MissCause:
    """Each begins with the part that differs."""
    our_tools, their_tools = ([each for each in parts if each.at.startswith("tools")] for parts in (ours, theirs))
    if ours[0].at.startswith("tools") or theirs[0].at.startswith("tools"):
        is_permuted = sorted(each.blocks for each in our_tools) == sorted(each.blocks for each in their_tools)
        return "tools_reordered" if is_permuted else "text_changed"
    if ours[0].at == "prompt" or len(theirs) == 1:
        return "text_changed"
    # The last message of the earlier prompt may be a question that this one does not repeat.
    our_turns, their_turns = ours[1 + len(our_tools) :], theirs[1 + len(their_tools) : -1]
    stays_in_place = len(our_turns) >= len(their_turns) and all(map(Part.same_as, our_turns, their_turns))
    is_system = ours[0].at == "system" or ours[0].role in ("system", "developer")
    is_same_size = abs(ours[0].length - theirs[0].length) <= max(BLOCK, _SAME_SIZE * theirs[0].length)
    has_moved_up = any(ours[0].same_as(later) for later in theirs[1:])
    is_one_place = stays_in_place and not has_moved_up and (is_system or is_same_size)
    return "text_changed" if is_one_place else "history_rewritten"


def _excerpt(ours: Part, theirs: Part) -> Excerpt | None:
    if ours.text is None or theirs.text is None:
        return None
    at = len(os.path.commonprefix([ours.text, theirs.text]))  # noqa: RUF071  characters are meant
    pieces = (ours.text[max(at - _EXCERPT, 0) : at], theirs.text[at : at + _EXCERPT], ours.text[at : at + _EXCERPT])
    # The bars keep the spaces at each end, which show where a piece begins.
    return Excerpt(*(plain_text(f"|{piece}|")[1:-1] for piece in pieces))
