"""Every setting, once: its flag, its environment variable, its config key and its check."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from phasetop.collectors.readings.engine import ENGINE_NAMES

_Value = TypeVar("_Value")
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class UsageError(Exception):
    """Wrong usage or configuration: exit status 2."""


class NoServer(Exception):
    """No server answered: exit status 3."""


class ListenAddress(NamedTuple):
    """Where phasetop itself listens. Port 0 asks the system for a free one."""

    host: str
    port: int


def listen_address(text: str) -> ListenAddress:
    """With no host it is loopback, also for `:9877`, which elsewhere means every interface."""
    host, _, port = text.strip().removeprefix("http://").removesuffix("/").rpartition(":")
    is_port = port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536
    if not is_port or "/" in host or "@" in host:
        raise ValueError("PORT or HOST:PORT")
    return ListenAddress(host.strip("[]") or "127.0.0.1", int(port))


def _number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise ValueError(f"a number from {low:g} to {high:,.0f}")
        return value

    return parse


def _switch(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError("true or false")
    return text.lower() in _YES


def _auto_on_off(text: str) -> str:
    """A tool that rewrites YAML turns `on` and `off` into `true` and `false`, so those count too."""
    word = text.lower()
    if word not in ("auto", *_YES, *_NO):
        raise ValueError("auto, on or off")
    return "on" if word in _YES else "off" if word in _NO else "auto"


def _engine(text: str) -> str:
    name = text.lower().replace(".", "").replace("-", "")
    if name not in ENGINE_NAMES:
        raise ValueError(f"one of {', '.join(ENGINE_NAMES)}")
    return name


def _indices(text: str) -> tuple[int, ...]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 5 for part in parts):
        raise ValueError("GPU numbers, such as 0 or 0,1")
    return tuple(int(part) for part in parts)


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 5 and int(text) > 0):
        raise ValueError("a whole number from 1 to 9,999")
    return int(text)


def _key(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("printable ASCII on one line")
    return text


def _existing_file(text: str) -> str:
    if not Path(text).expanduser().is_file():
        raise ValueError("the path of a file that exists")
    return str(Path(text).expanduser())


@dataclass(frozen=True, slots=True)
class Option:
    parse: Callable[[str], object]  # raises ValueError with what it expected
    metavar: str | None  # None for a switch
    help: str


def _option(parse: Callable[[str], object], metavar: str | None, help_text: str) -> dict[str, Option]:
    return {"option": Option(parse, metavar, help_text)}


@dataclass(frozen=True, slots=True)
class Settings:
    interval: float = field(default=1.0, metadata=_option(_number(0.05, 3600), "S", "seconds between polls (1)"))
    window: float = field(
        default=10.0, metadata=_option(_number(0.1, 3600), "S", "seconds that the live figures cover (10)")
    )
    duration: float | None = field(
        default=None, metadata=_option(_number(0.05, 1e9), "S", "stop after this many seconds")
    )
    api_key: str | None = field(
        default=None, repr=False, metadata=_option(_key, "KEY", "the server's key; PHASETOP_API_KEY keeps it out of ps")
    )
    ca_file: str | None = field(
        default=None, metadata=_option(_existing_file, "FILE", "the CA certificate (PEM) of an HTTPS server")
    )
    engine: str | None = field(
        default=None, metadata=_option(_engine, "NAME", f"skip detection: {', '.join(ENGINE_NAMES)}")
    )
    served_model: str | None = field(
        default=None, metadata=_option(str, "ID", "which model to watch, where the server has several")
    )
    model: str | None = field(
        default=None, metadata=_option(str, "MODEL", "a GGUF file, a model folder, a config.json or a name")
    )
    quant: str | None = field(
        default=None, metadata=_option(str, "TYPE", "the weights' format, such as Q4_K_M, FP8 or AWQ")
    )
    kv_type: str | None = field(
        default=None, metadata=_option(str, "TYPE", "the KV cache's format, such as f16, fp8 or q8_0")
    )
    device: str | None = field(
        default=None, metadata=_option(str, "NAME", "the hardware, from the device table, such as 'RTX 4090'")
    )
    bandwidth: float | None = field(
        default=None, metadata=_option(_number(0.1, 1e6), "GB/S", "one device's peak memory bandwidth")
    )
    local: bool = field(default=False, metadata=_option(_switch, None, "the server runs on this machine's hardware"))
    gpu: tuple[int, ...] = field(default=(), metadata=_option(_indices, "N[,N]", "the GPUs that the server uses"))
    tensor_parallel: int | None = field(
        default=None, metadata=_option(_count, "N", "how many GPUs share each step, where the server does not say")
    )
    dcgm: str | None = field(
        default=None, metadata=_option(str, "URL", "read a remote host's GPUs from its dcgm-exporter")
    )
    prometheus: str | None = field(
        default=None,
        repr=False,
        metadata=_option(str, "URL", "read the engines that this Prometheus scrapes, through it"),
    )
    prometheus_key: str | None = field(
        default=None, repr=False, metadata=_option(_key, "KEY", "a bearer token for it; --api-key is never sent there")
    )
    requests: Literal["auto", "on", "off"] = field(
        default="auto",
        metadata=_option(_auto_on_off, "WHEN", "follow a local server's requests by its sockets: auto, on or off"),
    )
    proxy: ListenAddress | None = field(
        default=None,
        metadata=_option(listen_address, "[HOST:]PORT", "pass clients' requests on from this port, and time each"),
    )
    show_text: bool = field(
        default=False, metadata=_option(_switch, None, "show the words around a prompt's change, on the screen only")
    )
    no_gpu_counters: bool = field(
        default=False, metadata=_option(_switch, None, "leave NVIDIA's profiling counters (GPM) to other tools")
    )
    theme: str | None = field(
        default=None, metadata=_option(str, "NAME", "dark, light, high-contrast, terminal, or one of your own")
    )
    ascii: bool = field(default=False, metadata=_option(_switch, None, "draw with ASCII characters only"))


OPTIONS: Mapping[str, Option] = {each.name: each.metadata["option"] for each in fields(Settings)}


def parse_setting(name: str, text: str, where: str) -> Any:
    return checked(OPTIONS[name].parse, text, where, secret=name.endswith("_key"))


def checked(parse: Callable[[str], _Value], text: str, where: str, secret: bool = False) -> _Value:
    """One parsed value, or a UsageError. `where` is how the user wrote its name, for the message."""
    try:
        return parse(text.strip())
    except ValueError as expected:
        found = "" if secret else f", not {text[:60]!r}"
        raise UsageError(f"{where} must be {expected}{found}.") from expected
