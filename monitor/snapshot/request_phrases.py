"""Wording about single requests, which the findings and the requests page share."""

from phasetop.collectors.readings.request import PromptChange, Request
from phasetop.monitor.formats import numbers


def place_of(change: PromptChange) -> str:
    """Such as "the system message, character 2,496"."""
    part, _, index = change.at.rstrip("]").partition("[")
    if part == "tools":
        return f"tool {int(index) + 1}"
    if part == "system" or change.role in ("system", "developer"):
        name = "the system message"
    elif index:
        name = f"message {int(index) + 1}" + (f" ({change.role})" if change.role else "")
    else:
        name = f"the {part}"
    return f"{name}, character {change.offset:,}"


def describe_miss(request: Request) -> str | None:
    """Where its prompt changed, and what that cost."""
    change, miss = request.prompt_change, request.cache_miss
    sentences = []
    if change is not None:
        sentences.append(f"Request {request.id} matched request {change.since} up to {place_of(change)}.")
    elif miss is not None:
        sentences.append(f"Request {request.id} began with all of request {miss.since}, unchanged.")
    if miss is not None:
        took = f", which took {numbers.duration(miss.seconds)}" if miss.seconds else ""
        sentences.append(
            f"{numbers.marked(numbers.whole(miss.tokens), miss.estimated)} tokens were computed again{took}."
        )
    return " ".join(sentences) or None


def request_figure(request: Request, name: str) -> str:
    """One of its figures, by its JSON name, with `~` where it is an estimate."""
    style = numbers.number if name.endswith("per_s") else numbers.duration if name.endswith("_s") else numbers.count
    value = None if request.joined_late and name == "output_tokens" else getattr(request, name)
    return numbers.marked(style(value), name in request.estimated)
