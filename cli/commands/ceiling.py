"""`phasetop ceiling`: the speed limit for a model on a device."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Sequence

from phasetop.cli.options.settings import Settings, UsageError, checked, number_between
from phasetop.collectors.hardware.ram_speed import MeasureError, measure_and_remember, remembered_speed
from phasetop.collectors.hardware.sources import read_once
from phasetop.collectors.hardware.table import TABLE_SOURCE, UnknownDevice, find_rows
from phasetop.collectors.models.locate import ModelError, find_shapes
from phasetop.collectors.readings.model import ModelHints, ModelShape
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats import numbers
from phasetop.monitor.hardware.history import HardwareHistory, Placement
from phasetop.monitor.roofline.ceiling import MAX_CONTEXT_TOKENS, find_ceiling
from phasetop.monitor.roofline.ceiling_text import ceiling_json, ceiling_text, side_by_side
from phasetop.monitor.roofline.layout import ModelLayout, NoCeiling, find_layout
from phasetop.monitor.roofline.memory_fit import GIB, RamSpeed
from phasetop.monitor.roofline.step_cost import Step
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView

MAX_BATCH = 65_536
MAX_DEVICES, MAX_MACHINES = 1024, 8
USUAL_RAM = RamSpeed(89.6e9, "assumed (two channels of DDR5-5600); --ram-bandwidth corrects that")
COMPARED_FORMATS = ("16-bit", "Q8_0", "Q6_K", "Q4_K_M", "Q3_K_M")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    context, batch, devices = _count(0, MAX_CONTEXT_TOKENS), _count(1, MAX_BATCH), _count(1, MAX_DEVICES)
    parser.add_argument("--context", type=context, default=0, metavar="N", help="tokens in each stream, as in 32k (0)")
    parser.add_argument("--batch", type=batch, default=1, metavar="B", help="streams decoded together (1)")
    layout = parser.add_mutually_exclusive_group()
    layout.add_argument("--tensor-parallel", type=devices, metavar="N", help="N such devices share every layer")
    layout.add_argument("--layer-split", type=devices, metavar="N", help="N such devices each hold some of the layers")
    parser.add_argument("--memory", metavar="GIB", help="of each device, as for a Mac or a card that is not listed")
    parser.add_argument("--ram-bandwidth", metavar="GB/S", help="for the part of a model that does not fit the GPU")
    parser.add_argument("--measure", action="store_true", help="measure this machine's RAM speed and remember it")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace, settings: Settings) -> int:
    if not settings.model and not args.measure:
        raise UsageError('Name a model, as in: phasetop ceiling --model Llama-3.1-8B --device "RTX 4090"')
    try:
        if not settings.model:
            _print_ram_speed(measure_and_remember(), args.json)
            return 0
        shape, *other_formats = find_shapes(_hints(settings), COMPARED_FORMATS)
        if args.measure:
            measure_and_remember()
        step, ram = Step(args.batch, args.context), _ram_speed(args.ram_bandwidth)
        layouts = [_layout(shape, _devices(name, settings, args), args) for name in _machines(settings, args)]
    except MeasureError as error:
        print(error, file=sys.stderr)
        return 1
    except (ModelError, UnknownDevice) as error:
        raise UsageError(str(error)) from error

    ceilings = [find_ceiling(shape, layout, step, other_formats, ram) for layout in layouts]
    if args.json:
        results = [ceiling_json(each) for each in ceilings]
        print(json.dumps(results[-1] | {"by_device": results if len(results) > 1 else None}))
    else:
        texts = [ceiling_text(each, settings.ascii) for each in ceilings]
        print("\n\n".join(texts + [side_by_side(ceilings, settings.ascii)] * (len(texts) > 1)))
    return 0


def _machines(settings: Settings, args: argparse.Namespace) -> Sequence[str | None]:
    """--device may be repeated, or hold `A vs B`."""
    texts = getattr(args, "every_setting_device", None) or [settings.device]
    names = [name for text in texts if text for name in re.split(r"(?i) (?:vs\.?|or) |,(?![^(]*\))", text)]
    if len(names) > MAX_MACHINES:
        raise UsageError(f"At most {MAX_MACHINES} devices can be set side by side.")
    return names or [None]


def _layout(shape: ModelShape, devices: list[DeviceView], args: argparse.Namespace) -> ModelLayout:
    count = args.tensor_parallel or args.layer_split or len(devices)
    if devices[0].kind == "cpu" and count > 1:
        raise UsageError("A model can be split only over GPUs. Name one with --device.")
    if len(devices) not in (1, count) and count % len(devices):
        raise UsageError(
            f"That is {len(devices)} devices, which do not make a split over {count}. Give the same number."
        )
    view = HardwareView(tuple(devices[index % len(devices)] for index in range(count)))
    try:
        return find_layout(shape, view, Launch(tensor_parallel=args.tensor_parallel, split_mode="layer"))
    except NoCeiling as error:
        raise UsageError(
            f"The memory bandwidth of {devices[0].name} is unknown. "
            f"Give {'--measure, ' if devices[0].kind == 'cpu' else ''}--device NAME or --bandwidth GB/S."
        ) from error


def _ram_speed(given: str | None) -> RamSpeed:
    if given:
        return RamSpeed(_amount(given, "gb/s", "--ram-bandwidth") * numbers.GB, "from --ram-bandwidth")
    measured = remembered_speed()
    return RamSpeed(measured, "measured on this machine") if measured else USUAL_RAM


def _amount(text: str, unit: str, flag: str) -> float:
    return checked(number_between(0.1, 1e6), re.sub(rf"(?i) ?({unit})$", "", text), flag)


def _count(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        written = re.fullmatch(r"(\d{1,12})([km]?)", text.strip().lower().replace(",", "").replace("_", ""))
        value = int(written[1]) << {"": 0, "k": 10, "m": 20}[written[2]] if written else -1
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high:,}")
        return value

    return parse


def _hints(settings: Settings) -> ModelHints:
    return ModelHints(
        given=settings.model,
        quantisation=settings.quant,
        quantisation_is_users=True,
        key_type=settings.kv_type,
        value_type=settings.kv_type,
        kv_type_is_users=True,
    )


def _devices(name: str | None, settings: Settings, args: argparse.Namespace) -> list[DeviceView]:
    if name:
        devices = [
            DeviceView(
                key="given",
                name=row.spec.name,
                kind="gpu",
                memory_total_bytes=row.spec.memory_bytes,
                memory_is_shared=row.shared_memory,
                ceiling_bytes_per_s=row.spec.ceiling_bytes_per_s,
                ceiling_source=TABLE_SOURCE,
                peak_flops_per_s=row.spec.peak_flops_per_s,
                hardware_class=row.spec.hardware_class,
            )
            for row in find_rows(name)
        ]
    elif settings.bandwidth and not (settings.gpu or settings.local):
        devices = [DeviceView(key="given", name="an unnamed device", kind="gpu")]
    else:
        devices = _local_devices(settings, on_cpu=args.measure)
    if args.memory:
        memory_bytes = round(_amount(args.memory, "gi?b?", "--memory") * GIB)
        devices = [replace(device, memory_total_bytes=memory_bytes) for device in devices]
    if settings.bandwidth:
        given = settings.bandwidth * numbers.GB
        devices = [replace(device, ceiling_bytes_per_s=given, ceiling_source="--bandwidth") for device in devices]
    return [replace(device, serving=True) for device in devices]


def _this_machine(settings: Settings) -> HardwareView:
    history, readings = HardwareHistory(settings.window, settings.interval), read_once()
    for reading in readings:
        history.add(reading)
    return history.view(min(reading.time_s for reading in readings), Placement(local=True, gpus=settings.gpu))


def _local_devices(settings: Settings, on_cpu: bool) -> list[DeviceView]:
    """The GPUs named with --gpu, else the fastest one, else the CPU."""
    view = _this_machine(settings)
    gpus = [device for device in view.devices if device.kind == "gpu"]
    if settings.gpu:
        named = [device for device in gpus if device.index in settings.gpu]
        if len(named) < len(set(settings.gpu)):
            raise UsageError(view.problems[-1] if view.problems else "There is no such GPU. Check --gpu.")
        return named
    rated = [device for device in gpus if device.ceiling_bytes_per_s or not device.memory_is_shared]
    if rated and not on_cpu:
        return [max(rated, key=lambda device: device.ceiling_bytes_per_s or 0.0)]
    hosts = [device for device in view.devices if device.kind == "cpu"]
    if not hosts or (view.problems and not on_cpu):
        raise UsageError(" ".join((*view.problems[:1], "To go on without reading this machine, give --device NAME.")))
    return hosts


def _print_ram_speed(bytes_per_s: float, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"schema": 1, "ceiling_bytes_per_s": bytes_per_s, "ceiling_source": "measured RAM read"}))
    else:
        print(f"RAM reads at {numbers.gigabytes(bytes_per_s)} GB/s. That is now the ceiling for models on this CPU.")
