"""The file of a model that the local Ollama has pulled."""

import re
from collections.abc import Mapping
from pathlib import Path

from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.files import read_json, shown

# Where the Linux service keeps them, by Ollama's own installer and by distributions' packages.
_SERVICE_FOLDERS = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama")
_WEIGHTS = "application/vnd.ollama.image.model"


def pulled_file(name: str, environment: Mapping[str, str]) -> Path | None:
    """A manifest lies at host/owner/model/tag, and a name gives the end of that."""
    model, _, tag = name.lower().partition(":")
    wanted = [*(model.split("/") if "/" in model else ("library", model)), tag or "latest"]
    chosen = environment.get("OLLAMA_MODELS")
    for folder in [Path(chosen)] if chosen else [Path.home() / ".ollama/models", *map(Path, _SERVICE_FOLDERS)]:
        try:
            manifests = list(folder.glob("manifests/*/*/*/*"))
        except OSError:
            continue  # the service's folder may be closed to this user
        for manifest in manifests:
            if [part.lower() for part in manifest.parts[-len(wanted) :]] == wanted:
                return _weights(folder, manifest)
    return None


def _weights(folder: Path, manifest: Path) -> Path | None:
    for layer in Fields(read_json(manifest), shown(manifest)).items("layers"):
        fields = Fields(layer if isinstance(layer, Mapping) else {}, shown(manifest))
        if fields.text("mediaType") == _WEIGHTS and re.fullmatch(r"sha256:[\da-f]{64}", fields.text("digest")):
            return folder / "blobs" / fields.text("digest").replace(":", "-")
    return None
