"""One hwmon folder: the kernel's common layout for temperature, power and clock sensors."""

from pathlib import Path

from phasetop.collectors.hardware.counters import difference, scaled
from phasetop.collectors.hardware.kernel_files import list_folder, read_int, read_text

_PER_UNIT = {"temp": 1e-3, "power": 1e-6, "energy": 1e-6, "freq": 1.0}


class Hwmon:
    """Sensors are numbered differently on each chip, so they are found by label. Values are in °C, W, J and Hz."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = frozenset(list_folder(folder))
        self._by_label = {
            (name.partition("_")[0].rstrip("0123456789"), read_text(folder / name)): name.partition("_")[0]
            for name in self._files
            if name.endswith("_label")
        }

    @classmethod
    def of_device(cls, device: Path) -> "Hwmon":
        return cls(device / "hwmon" / min(list_folder(device / "hwmon"), default=""))

    def sensor(self, kind: str, *labels: str) -> str | None:
        """The file prefix, such as "temp2", of the first of these labels that the chip has."""
        return next((self._by_label[kind, label] for label in labels if (kind, label) in self._by_label), None)

    def value(self, sensor: str | None, *items: str) -> float | None:
        """The first of these items of a sensor that can be read."""
        for item in items or ("input",):
            name = f"{sensor}_{item}"
            if sensor and name in self._files and (raw := read_int(f"{self._folder}/{name}")) is not None:
                return scaled(raw, _PER_UNIT[sensor.rstrip("0123456789")])
        return None

    def temperature_and_margin(self, sensor: str | None) -> tuple[float | None, float | None]:
        temperature_c = self.value(sensor)
        return temperature_c, difference(self.value(sensor, "crit") or None, temperature_c)
