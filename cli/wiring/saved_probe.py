"""Opens a file that may be a recording or a saved probe."""

from collections.abc import Callable
from pathlib import Path

from phasetop.cli.options.settings import UsageError
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.probe import saved
from phasetop.monitor.probe.results.comparison import SavedProbe
from phasetop.monitor.recording.reader import NotARecording
from phasetop.monitor.recording.series import Series


def recording_or_probe(path: Path, open_recording: Callable[[Path], Series]) -> Series | SavedProbe:
    try:
        return open_recording(path)
    except NotARecording:
        if not path.is_file() or not path.stat().st_size:
            raise
    try:
        return saved.load(path)
    except saved.NotAProbeFile as error:
        raise UsageError(
            f"{plain_text(path)} is neither a recording nor a saved probe. Make one with --record or `probe --save`."
        ) from error
    except saved.SavedProbeError as error:
        raise UsageError(str(error)) from error
