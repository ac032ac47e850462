"""A server that keeps loading a model which it had already loaded."""

from collections.abc import Sequence

from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.loads import Reload
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    counted,
    duration,
    number,
)

_SHOWN_S = 120.0
_SLOW_LOAD_S = 2.0
_A_BREAK_S = 5.0  # with no model loaded
_OFTEN = 3


def _check(context: RuleContext) -> Outcome:
    reloads, time_s = context.history.loads.reloads, context.snapshot.time_s
    if len(reloads) < 2 or time_s - reloads[-1].time_s > _SHOWN_S:
        return CLEAR
    times = [each.load_s for each in reloads if each.load_s]
    load_s = sum(times) / len(times) if times else None
    cause, why = _cause(context, reloads)
    each_load = f", about {duration(load_s)} each" if load_s else ""
    return Fault(
        "warning" if _is_harmful(reloads, load_s) else "info",
        f"Reloading: the model was loaded again {len(reloads)} times in {duration(time_s - reloads[0].time_s)}",
        (f"{counted(len(reloads), 'load')} of a model that had been loaded before{each_load}.", why),
        cause=cause,
        cost=f"{f'about {duration(load_s)}' if load_s else 'a load'} and an empty prefix cache, each time",
        weight=len(reloads),
    )


def _cause(context: RuleContext, reloads: Sequence[Reload]) -> tuple[str, str]:
    """With its evidence."""
    if any(each.swapped for each in reloads):
        return "swap", "Models are taking each other's place."
    limits = sorted({limit for each in reloads for limit in each.context_limits if limit})
    if len(limits) > 1:
        return "settings", f"Its context went between {' and '.join(map(number, limits))} tokens."
    keep_alive_s = context.launch.keep_alive_s
    if keep_alive_s is not None and 0 <= keep_alive_s < _A_BREAK_S:
        return "idle", f"The server keeps an idle model for {keep_alive_s:g} s."
    if sum(bool(each.unloaded_s) for each in reloads) >= len(reloads) / 2:
        return "idle", "It was unloaded between requests, and came back with the same context."
    return "", "Its context stayed the same."


def _is_harmful(reloads: Sequence[Reload], load_s: float | None) -> bool:
    """Someone who tries models in turn, or comes back after a break, may not mind a quick load."""
    if all(each.unloaded_s > _A_BREAK_S for each in reloads):
        return (load_s or 0.0) >= _SLOW_LOAD_S
    return len(reloads) >= _OFTEN or not any(each.swapped for each in reloads)


RULE = Rule(
    "reloading",
    "reloads",
    _check,
    needs=(),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice(
            "keep it loaded",
            "Turn off the server's unloading of idle models, and make every client ask for the same model settings.",
        ),
        "idle": Advice("keep it loaded", "Turn off the server's unloading of idle models."),
        "swap": Advice("keep both loaded", "Keep both models loaded if they fit, or use one for every task."),
        "settings": Advice("match the clients", "Make every client ask for the same model settings."),
    },
    explanation=Explanation(
        title="Reloading",
        what="The server keeps loading a model that it had already loaded, and requests wait for that.",
        how="Two such loads within half an hour. A first load, a restart of the server and a load by our own probe "
        "do not count.",
        helps="The keep-alive time, models that evict each other, and clients that ask for different context sizes.",
        aliases=("cold start", "reload"),
    ),
)
