"""The MIG instances of one card."""

from phasetop.collectors.hardware.nvidia_gpm import DramMeter
from phasetop.collectors.hardware.nvml_calls import Calls
from phasetop.collectors.readings.hardware import Partition


def bandwidth_share(instance_bytes: int | None, card_bytes: int | None) -> float | None:
    """Memory is handed out in eighths, each with its own controllers, and a little of each is held back."""
    return min(max(round(8 * instance_bytes / card_bytes), 1), 8) / 8 if instance_bytes and card_bytes else None


class MigInstances:
    def __init__(self, card: Calls, gpu_counters: bool) -> None:
        self._card, self._gpu_counters = card, gpu_counters
        self._meters: dict[int, DramMeter] = {}
        self.enabled = False
        self.devices: list[tuple[int, Calls]] = []  # by GPU instance; its compute instances each have an entry

    def refresh(self) -> None:
        """Instances can be made and destroyed at any time."""
        card = self._card
        self.enabled = bool((card.get("MigMode") or [0])[0])
        slots = range(card.constant("MaxMigDeviceCount") or 0) if self.enabled else ()
        found = [Calls(card.nvml, handle) for slot in slots if (handle := card.get("MigDeviceHandleByIndex", slot))]
        self.devices = [(number, calls) for calls in found if (number := calls.get("GpuInstanceId")) is not None]
        numbers = {number for number, _ in self.devices if self._gpu_counters}
        for number in self._meters.keys() - numbers:
            self._meters.pop(number).close()
        self._meters |= {number: DramMeter(card, number) for number in numbers - self._meters.keys()}

    def read(self, time_s: float, card_bytes: int | None) -> tuple[Partition, ...]:
        partitions = []
        for number, calls in dict(self.devices).items():
            memory = calls.first(("MemoryInfo", calls.nvml.nvmlMemory_v2), ("MemoryInfo",))
            used, total = (memory.used, memory.total) if memory else (None, None)
            dram_share = self._meters[number].read(time_s) if number in self._meters else None
            partitions.append(Partition(number, bandwidth_share(total, card_bytes), used, total, dram_share))
        return tuple(partitions)

    def close(self) -> None:
        while self._meters:
            self._meters.popitem()[1].close()
