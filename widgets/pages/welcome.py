"""What stands in for a page while no server is found."""

from phasetop.widgets.draw.rows import Row, key_rows, wrap

_STARTS = (
    ("llama.cpp", "llama-server -m model.gguf --metrics"),
    ("Ollama", "ollama serve"),
    ("vLLM", "vllm serve MODEL"),
    ("elsewhere", "phasetop host:8000"),
)


def welcome_rows(width: int) -> list[Row]:
    return [
        [],
        *wrap("No LLM server is running on this machine.", "text bold", width),
        *wrap("Start one and it appears here by itself, or name one that runs elsewhere.", "muted", width),
        [],
        *key_rows(_STARTS, width, 12),
        [],
        *wrap("to look around on a simulated server.", "text", width, [("Press ", "text"), ("enter ", "accent bold")]),
    ]
