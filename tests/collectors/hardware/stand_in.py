"""Builds the stand-in NVML library, and writes the answers that it gives."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pynvml
import pytest

GIB = 1 << 30
_built = {}

RTX_4090 = {
    "Name": "NVIDIA GeForce RTX 4090",
    "Memory": (24 * GIB, GIB // 2, 20 * GIB),
    "UtilizationRates": (95, 70),
    "ClockInfo.1": 2700,
    "MaxClockInfo.1": 3105,
    "ClockInfo.2": 10251,
    "MaxClockInfo.2": 10501,
    "MemoryBusWidth": 384,
    "PowerUsage": 400_000,
    "EnforcedPowerLimit": 450_000,
    "PowerManagementDefaultLimit": 450_000,
    "Temperature.0": 70,
    "Margin": 14,
    "TemperatureThreshold.3": 90,
    "Reasons": 0,
    "CurrPcieLinkGeneration": 4,
    "CurrPcieLinkWidth": 8,
    "MaxPcieLinkGeneration": 4,
    "MaxPcieLinkWidth": 16,
    "Compute": (0,),
}
H100 = RTX_4090 | {
    "Name": "NVIDIA H100 80GB HBM3",
    "Memory": (80 * GIB, GIB // 2, 70 * GIB),
    "ClockInfo.1": 1980,
    "MaxClockInfo.1": 1980,
    "ClockInfo.2": 2619,
    "MaxClockInfo.2": 2619,
    "MemoryBusWidth": 5120,
    "GpmSupport": 1,
    "Dram": 60,
}


def build(tmp_path_factory, *flags):
    if flags not in _built:
        if shutil.which("cc") is None:
            pytest.skip("the stand-in NVML library needs a C compiler (cc)")
        library = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
        source = Path(__file__).with_name("nvml_stand_in.c")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, "-o", library, source], check=True)
        _built[flags] = library
    return _built[flags]


class Driver:
    def __init__(self, tmp_path, tmp_path_factory, monkeypatch):
        self._factory, self._monkeypatch = tmp_path_factory, monkeypatch
        self._file = tmp_path / "answers"
        monkeypatch.setenv("NVML_STAND_IN", str(self._file))
        self.load()

    def load(self, *flags):
        self.path = build(self._factory, *flags)
        self.library = ctypes.CDLL(str(self.path))
        self._monkeypatch.setattr(pynvml, "nvmlLib", self.library)
        self._monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def answer(self, *gpus, driver="590.48.01", init=0):
        """Each GPU maps calls to answers. None leaves a call out, and "mig" lists the card's MIG devices."""
        answers = {"-1.Init": init, "-1.Shutdown": 0, "-1.Driver": driver, "-1.Count": len(gpus)}
        for index, gpu in enumerate(gpus):
            calls = {"Handle": 0, "UUID": f"GPU-{index}", **gpu}
            if instances := calls.pop("mig", ()):
                calls |= {"MigMode": 1, "MaxMigDeviceCount": 7}
                calls |= {f"MigDeviceHandleByIndex.{slot}": "!6" for slot in range(7)}
            for slot, instance in enumerate(instances):
                number = 100 + 10 * index + slot
                calls[f"MigDeviceHandleByIndex.{slot}"] = number + 1
                answers |= {f"{number}.{call}": value for call, value in instance.items()}
            answers |= {f"{index}.{call}": value for call, value in calls.items()}
        lines = [
            f"{key}={' '.join(map(str, value)) if isinstance(value, tuple) else value}\n"
            for key, value in answers.items()
            if value is not None
        ]
        draft = self._file.with_suffix(".draft")
        draft.write_bytes("".join(lines).encode("latin-1"))
        draft.replace(self._file)

    def times_asked(self, call):
        return self._file.with_suffix(".log").read_text().splitlines().count(f"{call}=")


@pytest.fixture
def driver(tmp_path, tmp_path_factory, monkeypatch):
    return Driver(tmp_path, tmp_path_factory, monkeypatch)
