"""Single requests, a row each, with their wait, prefill and decode on one time axis."""

from collections.abc import Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.request_phrases import request_figure
from phasetop.monitor.snapshot.requests import Request
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.draw.boxes import Panel
from phasetop.widgets.draw.rows import Row, clip, gap, joined, pad, right_aligned
from phasetop.widgets.draw.time_axis import axis_row, clock_marks
from phasetop.widgets.panels.view import View

_STAGES = ("queue", "prefill", "decode")
# The heading, the width, and the figure. A narrow table drops them from the end.
_FIGURES = (("TTFT", 8, "ttft_s"), ("tok/s", 6, "decode_tokens_per_s"), ("out", 6, "output_tokens"))
_WIDE_FIGURES = (*_FIGURES, ("prompt", 7, "prompt_tokens"), ("cached", 7, "cached_tokens"))
_ID, _CLIENT, _OUTCOME = 5, 11, 10
_SPANS_S = (5, 10, 20, 30, 45, 60, 90, 120, 300, 600, 1800)
_WIDE, _WITH_NAMES = 110, 56


def newest_first(snapshot: Snapshot) -> list[Request]:
    """Those in flight, then those that have ended."""
    return [*reversed(snapshot.requests.in_flight), *reversed(snapshot.requests.recent)]


def requests_panel(view: View, width: int, height: int) -> Panel:
    """The last few. However many are in flight, half the rows are left to those that have ended."""
    seen, room = view.snapshot.requests, height - 1
    in_flight = seen.in_flight[: max(room - min(len(seen.recent), room // 2), 0)]
    requests = [*reversed(in_flight), *reversed(seen.recent[-room:])][:room]
    rows = request_table(view, requests, width) if requests else [[("None yet.", "muted")]]
    return Panel("Requests", rows, legend(view, width - 12), bottom_right=[("r for more", "muted")])


def legend(view: View, width: int) -> Row:
    names = ("wait", "prefill", "decode")
    keys = zip(view.glyphs.stages, _STAGES, names, strict=True)
    row = joined(999, [[(glyph, role), (f" {name}", "muted")] for glyph, role, name in keys], " ")
    return row if width >= 26 else []


def request_table(view: View, requests: Sequence[Request], width: int, chosen_id: int | None = None) -> list[Row]:
    """Its first row has the headings and the clock times."""
    start_s, end_s = _span_of(requests, view.snapshot.time_s)
    has_names, has_prompts = width >= _WITH_NAMES, any(each.prompt_tokens for each in requests)
    figures = _WIDE_FIGURES if width >= _WIDE and has_prompts else _FIGURES if has_names else _FIGURES[:2]
    taken = sum(size for _, size, _ in figures) + (_ID + _CLIENT + _OUTCOME + 3) * has_names
    cells = max(width - taken, 1)

    def line(names: Row, picture: Row, values: Sequence[Row], outcome: Row) -> Row:
        row = [*(pad(names, _ID + _CLIENT + 2) if has_names else []), *pad(picture, cells)]
        for value, (_, size, _) in zip(values, figures, strict=True):
            row += right_aligned(value, size)
        return [*row, gap(1), *outcome] if has_names else row

    def column_of(time_s: float) -> int:
        return int((time_s - start_s) / (end_s - start_s) * cells)

    clock = axis_row(clock_marks(start_s, end_s, cells, view.unix_offset_s), column_of, cells)
    headings = [[(heading, "muted")] for heading, _, _ in figures]
    rows = [line([(f"{'#':>{_ID}} client", "muted")], clock, headings, [("outcome", "muted")])]
    for request in requests:
        edges = [min(max(column_of(time_s), 0), cells) for time_s in _edges_s(request, view.snapshot.time_s)]
        values = [
            [(text := request_figure(request, name), "muted" if text == numbers.DASH else "text")]
            for *_, name in figures
        ]
        rows.append(
            line(
                _names(request, request.id == chosen_id),
                _bar(view, request, edges, cells),
                values,
                [outcome_of(request)],
            )
        )
    return rows


def _span_of(requests: Sequence[Request], now_s: float) -> tuple[float, float]:
    """A round one, so that the bars keep their scale from tick to tick."""
    end_s = max(each.ended_s or now_s for each in requests)
    needed_s = end_s - min(each.began_s for each in requests)
    return (end_s - next((span_s for span_s in _SPANS_S if span_s >= needed_s), needed_s), end_s)


def outcome_of(request: Request) -> tuple[str, str]:
    if request.ended_s is None:
        if request.first_token_s is not None:
            return "decoding", "decode"
        return ("prefill", "prefill") if request.started_s is not None else ("no token", "queue")
    if request.outcome == "error":
        return f"■ {request.http_status}" if (request.http_status or 0) >= 400 else "■ error", "bad"
    if request.outcome == "abandoned":
        return "▲ gave up", "warn"
    if request.truncated_from_tokens:
        return "▲ cut", "warn"
    return ("▲ reread", "warn") if request.cache_miss else (request.outcome or "ended", "muted")


def _names(request: Request, is_chosen: bool) -> Row:
    role = "accent bold" if is_chosen else "text"
    number = f"{'▸' * is_chosen}{request.id % 10_000}"
    return [
        (f"{number:>{_ID}} ", role if is_chosen else "muted"),
        *clip([(request.client or numbers.DASH, role)], _CLIENT),
    ]


def _edges_s(request: Request, now_s: float) -> tuple[float, float, float, float]:
    """When it came, left the queue, had its first token, and ended. An unknown wait is drawn as prefill."""
    end_s = request.ended_s or now_s
    first_s = request.first_token_s or (end_s - (request.server_decode_s or 0.0))
    started_s = request.started_s
    if request.server_prefill_s is not None:
        started_s = first_s - request.server_prefill_s
    elif started_s is None:
        started_s = first_s if request.first_token_s is None else request.began_s
    return request.began_s, min(max(started_s, request.began_s), first_s), first_s, end_s


def _bar(view: View, request: Request, edges: Sequence[int], cells: int) -> Row:
    start, *ends = edges
    # However short it was, it gets a cell.
    start, ends[-1] = min(start, cells - 1), max(ends[-1], min(start, cells - 1) + 1)
    if request.streams is False and request.server_decode_s is None and request.first_token_s is None:
        return [gap(start), (view.glyphs.track * (ends[-1] - start), "muted")]  # its stages cannot be seen
    row = [gap(start)]
    if request.first_token_s is None and request.server_decode_s is None:
        ends = [ends[-1] if end == ends[1] else end for end in ends]
    for glyph, role, end in zip(view.glyphs.stages, _STAGES, ends, strict=True):
        row.append((glyph * (end - start), role))
        start = max(start, end)
    return row
