"""The pages that are mostly words: help, and the welcome when no server is found."""

from phasetop.widgets.draw.rows import Row, wrap

_KEYS = (
    ("p", "probe the server with calibrated prompts"),
    ("d", "diagnosis: why it is slow, and what to change"),
    ("e", "explain each figure and finding"),
    ("r  h  f", "requests and slots, hardware, the fleet's table"),
    ("esc", "back; in a probe, cancel it"),
    ("space", "pause the screen; polling and recording go on"),
    ("← →", "step back and forward in time; end returns to now"),
    ("+ -", "a shorter or longer span for the charts"),
    ("m", "drop a named marker on the charts"),
    ("w", "write the recent history to a file, to replay or report"),
    ("< >  n", "in a replay: slower, faster, the next finding"),
    ("t  q", "the next theme, quit"),
)
_SIGNS = (
    ("~", "an estimate"),
    ("≤", "an upper bound"),
    ("–", "missing, never 0; e gives the reason and the way to get it"),
    ("p95", "known only to lie in that range; n is the number of samples"),
    ("dim", "old, and shown with its age"),
)
_STARTS = (
    ("llama.cpp", "llama-server -m model.gguf --metrics"),
    ("Ollama", "ollama serve"),
    ("vLLM", "vllm serve MODEL"),
    ("elsewhere", "phasetop host:8000"),
)


def _pairs(pairs: tuple[tuple[str, str], ...], width: int, indent: int = 9) -> list[Row]:
    return [row for key, text in pairs for row in wrap(text, "text", width, [(f"{key:{indent}}", "accent bold")])]


def help_rows(width: int) -> list[Row]:
    return [*_pairs(_KEYS, width), [], *_pairs(_SIGNS, width)]


def welcome_rows(width: int) -> list[Row]:
    return [
        [],
        *wrap("No LLM server is running on this machine.", "text bold", width),
        *wrap("Start one and it appears here by itself, or name one that runs elsewhere.", "muted", width),
        [],
        *_pairs(_STARTS, width, 12),
        [],
        *wrap("to look around on a simulated server.", "text", width, [("Press ", "text"), ("enter ", "accent bold")]),
    ]
