"""Models that Hugging Face's tools have already downloaded. Nothing here uses the network."""

import re
from collections.abc import Mapping
from pathlib import Path

from phasetop.collectors.models.files import open_file

_HUB_ID = re.compile(r"[\w.-]{1,96}(/[\w.-]{1,96})?", re.ASCII)
_CACHED_PATH = re.compile(r"models--([^/\\]+)[/\\]snapshots[/\\]")


def cache_folder(environment: Mapping[str, str]) -> Path:
    if hub := environment.get("HF_HUB_CACHE") or environment.get("HUGGINGFACE_HUB_CACHE"):
        return Path(hub).expanduser()
    home = environment.get("HF_HOME") or Path(environment.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(home, "hub").expanduser()


def hub_id_in(path: str) -> str | None:
    """The id within a path into some machine's cache, which otherwise ends in a meaningless hash."""
    cached = _CACHED_PATH.search(path)
    return cached[1].replace("--", "/") if cached else None


def find_snapshot(hub_id: str, cache: Path) -> Path | None:
    """The folder of the main revision, else of the one downloaded last."""
    if not _HUB_ID.fullmatch(hub_id):
        return None
    repository = cache / f"models--{hub_id.replace('/', '--')}"
    snapshots = {folder.name: folder for folder in repository.glob("snapshots/*") if folder.is_dir()}
    if len(snapshots) > 1 and (repository / "refs" / "main").is_file():
        with open_file(repository / "refs" / "main") as (file, _):
            if main := snapshots.get(file.read(64).decode(errors="replace").strip()):
                return main
    return max(snapshots.values(), key=lambda folder: folder.stat().st_mtime, default=None)
