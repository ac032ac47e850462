"""Checked access to a model's settings, whether they come from a config or a GGUF header."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from phasetop.collectors.models.error import ModelError
from phasetop.collectors.plain_text import plain_text

MAX_LAYERS = 1024
MAX_SIZE = 1 << 31


@dataclass(frozen=True, slots=True)
class Fields:
    """Each getter takes a setting's spellings in order of preference. A null counts as absent."""

    values: Mapping[str, object]
    origin: str  # what to call the file in an error
    asked: set[str] = field(default_factory=set, compare=False)  # the sizes that some rule has looked for

    def has(self, *keys: str) -> bool:
        return any(self.values.get(key) is not None for key in keys)

    def size(self, *keys: str, layer: int = 0) -> int:
        """The first of these that is above zero, else 0. A list holds one value for each layer."""
        self.asked.update(keys)
        for key in keys:
            value = self.values.get(key)
            if isinstance(value, list):
                if layer >= len(value):
                    raise self.error(f"lists {key} for too few layers")
                value = value[layer]
            if value is None:
                continue
            if isinstance(value, str):
                raise self.error(f'has text for {key} ("{plain_text(value, 24)}"), where a number belongs')
            if not isinstance(value, int | float) or not 0 <= value <= MAX_SIZE or value % 1:
                raise self.error(f"has an impossible {key} ({plain_text(value, 24)})")
            if value:
                return int(value)
        return 0

    def required(self, *keys: str, layer: int = 0) -> int:
        size = self.size(*keys, layer=layer)
        if not size:
            raise self.error(f"gives no {keys[0]}")
        return size

    def layer_count(self, *keys: str) -> int:
        count = self.required(*keys)
        if count > MAX_LAYERS:
            raise self.error(f"claims {count:,} layers, and the limit is {MAX_LAYERS:,}")
        return count

    def flag(self, *keys: str) -> bool:
        return any(self.values.get(key) is True for key in keys)

    def text(self, *keys: str) -> str:
        return next((value for key in keys if isinstance(value := self.values.get(key), str)), "")

    def items(self, *keys: str) -> list[object]:
        return next((value for key in keys if isinstance(value := self.values.get(key), list) and value), [])

    def section(self, *keys: str) -> "Fields":
        found = next((value for key in keys if isinstance(value := self.values.get(key), Mapping)), {})
        return Fields(found, self.origin)

    def error(self, what: str) -> ModelError:
        return ModelError(f"{self.origin} {what}. Give another file or the model's name with --model.")
