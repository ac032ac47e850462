"""What every test begins with: the sanity question, the floor, and one request to learn the server's pace."""

from collections.abc import Sequence

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.stream import Arrival
from phasetop.monitor.probe.prompts import sanity_question, tiny_question
from phasetop.monitor.probe.results.sample import Tag
from phasetop.monitor.probe.results.speeds import shows_reload
from phasetop.monitor.probe.sender import LONGEST_LOAD_S, RequestSender

# More than one, because a reasoning parser may swallow the first tokens.
FEW_TOKENS = 4
RUNS = 3
_SANITY_TOKENS, _SANITY_TOKENS_TO_REASON = 24, 256
_SANITY_SHARE = 0.12
_CALIBRATION_SIZES = (256, 128, 64)
_CALIBRATION_OUTPUT = 24
PROMPT_TOKENS = _CALIBRATION_SIZES[0] + 5 * 64
OUTPUT_TOKENS = _SANITY_TOKENS + _SANITY_TOKENS_TO_REASON + RUNS * FEW_TOKENS + _CALIBRATION_OUTPUT


def warm_up(session: RequestSender, must_load: bool) -> None:
    """Starts the budget, once the model is in memory."""
    if must_load:
        session.start_budget(LONGEST_LOAD_S)
        session.announce("loading the model", 0.0)
        session.may_load = True
        _ask_sanity(session, _SANITY_TOKENS)
        session.may_load = False
        session.start_budget(session.result.budget_s)
    else:
        session.announce("warming up", 0.0)
        _ask_sanity(session, _SANITY_TOKENS)
    if session.result.answer == "unfinished":
        _ask_sanity(session, _SANITY_TOKENS_TO_REASON)
    if session.client.speculates():
        session.result = replace(session.result, speculative=True)
    _find_floor(session)
    _notice_reload(session)
    _calibrate(session)


def _ask_sanity(session: RequestSender, max_tokens: int) -> None:
    most_s = _SANITY_SHARE * min(session.result.budget_s, 60)

    def has_time(arrivals: Sequence[Arrival]) -> bool:
        return not arrivals or arrivals[-1].time_s - arrivals[0].time_s < most_s

    for _ in range(RUNS):
        # Not through the tokenizer route, which would wake a sleeping model before the timing begins.
        question = sanity_question(min(max_tokens, max(session.room() // 2, 16)))
        if session.ask(Tag(session.test, "warm_up"), session.sizer.guess(question), has_time):
            return


def _find_floor(session: RequestSender) -> None:
    for run in range(RUNS):
        if run and session.pace.floor_s * RUNS > session.time_left_s / 4:
            return
        session.announce("timing a tiny prompt", (1 + run) / (RUNS + 2))
        session.ask(Tag(session.test, "floor"), session.sizer.measure(tiny_question(FEW_TOKENS)))


def _notice_reload(session: RequestSender) -> None:
    """Options that another client loaded the model with cannot be seen, and lacking them makes Ollama reload it."""
    samples = session.result.samples
    if samples and session.result.load_s is None and shows_reload(samples[0], session.result.floor):
        session.result = replace(session.result, load_s=samples[0].timings.load_s, reloaded=True)


def _calibrate(session: RequestSender) -> None:
    for _ in range(RUNS):
        pace, room = session.pace, session.room(_CALIBRATION_OUTPUT)
        affordable = (size for size in _CALIBRATION_SIZES if pace.wait_s(size) <= session.time_left_s / 4)
        size = min(next(affordable, _CALIBRATION_SIZES[-1]), room)
        session.announce("calibrating", (RUNS + 1) / (RUNS + 2))
        sized = session.sizer.fit(session.passage(), size, _CALIBRATION_OUTPUT, exact_length=True)
        if session.ask(Tag(session.test, "calibration", size), sized):
            return
