"""A progress bar on standard error, drawn only where someone is looking."""

import shutil
import sys

_WIDTH = 24


class ProgressBar:
    def __init__(self) -> None:
        self._visible = sys.stderr.isatty()

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def show(self, share: float, text: str) -> None:
        share = min(max(share, 0.0), 1.0)
        done = round(share * _WIDTH)
        self._draw(f"{'█' * done}{'░' * (_WIDTH - done)} {share:4.0%} {text}")

    def _draw(self, line: str) -> None:
        if self._visible:
            sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            sys.stderr.flush()
