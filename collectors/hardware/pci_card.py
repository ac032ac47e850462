"""What sysfs says about any graphics card, whoever made it."""

from pathlib import Path

from msgspec import Struct

from phasetop.collectors.hardware.kernel_files import read_pairs, read_text
from phasetop.collectors.hardware.table import TABLE_SOURCE, row_for_pci
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceReading
from phasetop.collectors.readings.records import replace


class PciCard(Struct, frozen=True):
    folder: Path  # /sys/class/drm/cardN
    pci_id: str  # vendor:device
    slot: str

    @classmethod
    def at(cls, folder: Path) -> "PciCard":
        uevent = read_pairs(folder / "device/uevent", "=")
        from_files = ":".join(read_text(folder / "device" / part).removeprefix("0x") for part in ("vendor", "device"))
        pci_id, slot = uevent.get("PCI_ID", from_files).lower(), uevent.get("PCI_SLOT_NAME", folder.name)
        return cls(folder, plain_text(pci_id, 20), plain_text(slot, 20))

    @property
    def device(self) -> Path:
        return self.folder / "device"

    def is_asleep(self) -> bool:
        """Reading anything else of a suspended card wakes it."""
        return read_text(f"{self.folder}/device/power/runtime_status") == "suspended"

    def describe(self, index: int, maker: str, memory_bytes: int | None = None) -> DeviceReading:
        """A reading with only what never changes."""
        name = plain_text(read_text(self.device / "product_name"), 80) or f"{maker} GPU {self.pci_id}"
        reading = DeviceReading(key=f"pci-{self.slot}", index=index, name=name, memory_total_bytes=memory_bytes)
        row = row_for_pci(self.pci_id, read_text(self.device / "revision").removeprefix("0x") or None, memory_bytes)
        if row is None:
            return reading
        return replace(
            reading,
            name=row.product,
            memory_total_bytes=memory_bytes or row.spec.memory_bytes,
            memory_is_shared=row.shared_memory,
            ceiling_bytes_per_s=row.spec.ceiling_bytes_per_s,
            ceiling_source=TABLE_SOURCE,
            peak_flops_per_s=row.spec.peak_flops_per_s,
            hardware_class=row.spec.hardware_class,
        )
