"""Turns the output of `nvidia-smi -q`, as text or XML, into answers for the stand-in library."""

import re
from xml.etree import ElementTree

_BITS = {
    "idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
# The stand-in's call: a pattern for the path of the entry, in either format, and a factor.
_NUMBERS = {
    "ClockInfo.1": (r"clocks/sm(_clock)?", 1),
    "ClockInfo.2": (r"clocks/(memory|mem_clock)", 1),
    "MaxClockInfo.1": (r"max_clocks/sm(_clock)?", 1),
    "MaxClockInfo.2": (r"max_clocks/(memory|mem_clock)", 1),
    "PowerUsage": (r"(gpu_)?power_readings/\w*power_draw", 1000),
    "EnforcedPowerLimit": (r"(gpu_)?power_readings/(current|enforced)_power_limit", 1000),
    "PowerManagementDefaultLimit": (r"(gpu_)?power_readings/default_power_limit", 1000),
    "Temperature.0": (r"temperature/gpu_(current_)?temp", 1),
    "Margin": (r"temperature/gpu_(t_limit_temp|temp_tlimit)", 1),
    "TemperatureThreshold.3": (r"temperature/gpu_(max_operating_temp|temp_max_gpu_threshold)", 1),
    "Field.82": (r"temperature/memory_(current_)?temp", 1),
    "Field.74": (r"clocks_event_reasons_counters/\w*sw_power_cap\w*", 1000),
    "CurrPcieLinkGeneration": (r".*/(pcie_generation/current|current_link_gen)", 1),
    "CurrPcieLinkWidth": (r".*/(link_width/current|current_link_width)", 1),
}


def answers_from(path):
    """The driver's version, and the answers of each GPU."""
    text = path.read_text()
    version = re.search(r"(?:Driver|KMD) Version +: ([\d.]+)|<driver_version>([\d.]+)", text)
    gpus = map(_xml_entries, ElementTree.fromstring(text).iter("gpu")) if path.suffix == ".xml" else _text_gpus(text)
    return version[1] or version[2], [_answers(list(entries)) for entries in gpus]


def _xml_entries(element, prefix=""):
    for child in element:
        yield prefix + child.tag, (child.text or "").strip()
        yield from _xml_entries(child, f"{prefix}{child.tag}/")


def _text_gpus(text):
    for section in re.split(r"^GPU [0-9A-F]{8}:.*$", text, flags=re.MULTILINE)[1:]:
        path, entries = [], []
        for line in filter(str.strip, section.splitlines()):
            name, _, value = line.partition(" : ")
            path[(len(name) - len(name.lstrip())) // 4 - 1 :] = [re.sub(r"\W+", "_", name.strip().lower())]
            entries.append(("/".join(path), value.strip()))
        yield entries


def _numbers(entries, pattern, factor=1):
    found = (re.match(r"-?[\d.]+", value) for path, value in entries if re.fullmatch(pattern, path))
    return [round(float(number[0]) * factor) for number in found if number]


def _memory(entries, prefix):
    return list(
        zip(*(_numbers(entries, f"{prefix}/{part}", 1 << 20) for part in ("total", "reserved", "used")), strict=False)
    )


def _answers(entries):
    answers = {call: next(iter(_numbers(entries, *how)), None) for call, how in _NUMBERS.items()}
    active = [path for path, value in entries if value == "Active"]
    instances = zip(
        _numbers(entries, r"(mig_devices/)?mig_device/gpu_instance_id"),
        _memory(entries, r"(mig_devices/)?mig_device/(shared_)?fb_memory_usage"),
        strict=True,
    )
    return answers | {
        "Name": dict(entries)["product_name"],
        "Reasons": sum(bit for name, bit in _BITS.items() if any(path.endswith(name) for path in active)),
        "UtilizationRates": tuple(_numbers(entries, r"utilization/(gpu|memory)(_util)?")) or None,
        "Memory": next(iter(_memory(entries, "fb_memory_usage")), None),
        "mig": [{"GpuInstanceId": number, "Memory": memory} for number, memory in instances],
    }
