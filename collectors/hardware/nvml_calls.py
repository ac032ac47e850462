"""Calls into NVML, with each of its errors sorted into: never here, not this time, or the GPU is gone."""

from types import ModuleType
from typing import Any

NOT_SUPPORTED, NO_PERMISSION, FUNCTION_NOT_FOUND = 3, 4, 13
_FOR_GOOD = frozenset({NOT_SUPPORTED, NO_PERMISSION, FUNCTION_NOT_FOUND, 25, 26})  # old struct version, deprecated
_GONE = {
    15: "has fallen off the bus",
    16: "needs a reset",
    18: "no longer matches its driver",
    28: "can no longer be found",
}
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by NVML's value type


class GpuGone(Exception):
    """The message completes a sentence whose subject is the GPU."""


class Calls:
    """Asks about one device, and stops asking for what its driver has said that it will never give."""

    def __init__(self, nvml: ModuleType, handle: object) -> None:
        self.nvml, self.handle = nvml, handle
        self._refused: dict[tuple[object, ...], int] = {}
        self._constants: dict[tuple[object, ...], Any] = {}

    def get(self, name: str, *arguments: object) -> Any:
        """The result of `nvmlDeviceGet<name>`, or None."""
        return self.call(f"nvmlDeviceGet{name}", self.handle, *arguments, key=(name, *arguments))

    def constant(self, name: str, *arguments: object) -> Any:
        """Like `get`, for a value that is kept once it has been read."""
        key = (name, *arguments)
        if self._constants.get(key) is None:
            self._constants[key] = self.get(name, *arguments)
        return self._constants[key]

    def first(self, *alternatives: tuple[Any, ...]) -> Any:
        """The first answer from several calls for the same thing, newest first. Zero is an answer."""
        return next((value for call in alternatives if (value := self.get(*call)) is not None), None)

    def refusal(self, name: str, *arguments: object) -> int | None:
        return self._refused.get((name, *arguments))

    def fields(self, ids: tuple[int, ...]) -> dict[int, float]:
        return {
            item.fieldId: getattr(item.value, _FIELD_MEMBERS[item.valueType])
            for item in self.get("FieldValues", ids) or ()
            if item.nvmlReturn == 0 and item.valueType < len(_FIELD_MEMBERS)
        }

    def call(self, function: str, *arguments: object, key: tuple[object, ...] | None = None) -> Any:
        key = key or (function,)
        if key in self._refused:
            return None
        bound = getattr(self.nvml, function, None)  # the bindings drop a call when CUDA does
        try:
            return bound(*arguments) if bound else None
        except self.nvml.NVMLError as error:
            if error.value in _GONE:
                raise GpuGone(_GONE[error.value]) from error
            if error.value in _FOR_GOOD:
                self._refused[key] = error.value
        except UnicodeDecodeError:  # driver 555 under WSL returns rubbish for the name
            self._refused[key] = NOT_SUPPORTED
        except self.nvml.NVMLLibraryMismatchError:  # how the bindings report a missing process-list call
            self._refused[key] = FUNCTION_NOT_FOUND
        return None
