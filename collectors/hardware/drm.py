"""AMD and Intel GPUs: finding the cards in sysfs, and the server's processes on them."""

import math
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from phasetop.collectors.hardware.amd import AmdCard
from phasetop.collectors.hardware.drm_clients import Client, read_client
from phasetop.collectors.hardware.intel import IntelCard
from phasetop.collectors.hardware.kernel_files import list_folder
from phasetop.collectors.hardware.pci_card import PciCard
from phasetop.collectors.readings.hardware import DeviceProcess, DeviceReading, HardwareReading
from phasetop.collectors.readings.records import replace

_READERS: dict[str, type[AmdCard | IntelCard]] = {"1002": AmdCard, "8086": IntelCard}
_CLIENTS_EVERY_S = 5.0


class DrmSource:
    name = "graphics driver"

    def __init__(self, server_pids: Callable[[], frozenset[int]], root: Path = Path("/")) -> None:
        self._server_pids, self._root = server_pids, root
        self._clients: dict[int, Client | None] = {}
        self._clients_due_s = -math.inf

    def read(self, time_s: float) -> HardwareReading:
        if not self._readers:
            return HardwareReading(self.name, time_s)
        pids = self._server_pids()
        if time_s >= self._clients_due_s or pids != self._clients.keys():
            self._clients_due_s = time_s + _CLIENTS_EVERY_S
            self._clients = {pid: read_client(self._root, pid) for pid in sorted(pids)}
        devices, problems = [], []
        for reader in self._readers:
            if not reader.card.device.is_dir():
                problems.append(f"The GPU at {reader.card.slot} is lost. Check dmesg, then reset it or reboot.")
            elif reader.card.is_asleep():
                devices.append(replace(reader.asleep(), asleep=True, slowdown_missing="the GPU is powered down"))
            else:
                devices.append(self._with_clients(reader.read(time_s), reader))
        return HardwareReading(self.name, time_s, tuple(devices), problem=" ".join(problems) or None)

    @cached_property
    def _readers(self) -> list[AmdCard | IntelCard]:
        folder = self._root / "sys/class/drm"
        cards = [PciCard.at(folder / name) for name in list_folder(folder) if re.fullmatch(r"card\d+", name)]
        known = sorted((card for card in cards if card.pci_id[:4] in _READERS), key=lambda card: card.slot)
        return [_READERS[card.pci_id[:4]](card, index) for index, card in enumerate(known)]

    def _with_clients(self, reading: DeviceReading, reader: AmdCard | IntelCard) -> DeviceReading:
        clients = {pid: client for pid, client in self._clients.items() if client}
        processes, absent = [], set()
        for pid, client in clients.items():
            rocm = client.uses_rocm and isinstance(reader, AmdCard)
            if holding := client.by_slot.get(reader.card.slot):
                sizes = (holding.own_bytes, holding.system_bytes if reading.memory_is_shared else None)
                known = [size for size in sizes if size is not None]
                processes.append(DeviceProcess(pid, sum(known) if known and not rocm else None))
            elif client.complete and not rocm:
                absent.add(pid)
        listed = tuple(processes) if clients else None
        return replace(reading, processes=listed, lists_only_servers=True, absent_pids=frozenset(absent))
