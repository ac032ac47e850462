"""Every setting, once: its flag, its environment variable, its config key and its check."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from phasetop.collectors.discovery.table import ENGINE_NAMES
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.secrets import keep_secret

_Value = TypeVar("_Value")
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# The values of all other headers are taken for secrets.
_OPEN_HEADERS = re.compile(
    r"host|origin|referer|user-agent|content-type|accept.*|x-forwarded-(for|host|proto)|x-scope-orgid|.*model(-name|-id)?",
    re.IGNORECASE,
)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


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


def number_between(low: float, high: float) -> Callable[[str], float]:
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
    keep_secret(text)
    if not (text.isascii() and text.isprintable()):
        raise ValueError("printable ASCII on one line")
    return text


def _headers(text: str) -> tuple[tuple[str, str], ...]:
    """One header on each line."""
    headers = []
    for line in filter(str.strip, text.splitlines()):
        name, _, value = (part.strip() for part in line.partition(":"))
        if not (_HEADER_NAME.fullmatch(name) and value and value.isascii() and value.isprintable()):
            raise ValueError("'Name: value' in printable ASCII, in quotes")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"another header than {name}, which phasetop sets itself")
        if not _OPEN_HEADERS.fullmatch(name):
            # A server may repeat only the token of `Bearer TOKEN`, or of a cookie.
            for secret in (value, *re.findall(r"[ =]([^ ;=]+)=*(?=;|$)", value)):
                keep_secret(secret)
        headers.append((name, value))
    return tuple(headers)


def _url_path(text: str) -> str:
    if not re.fullmatch(r"(?!//)[\w/.~%@+=,-]+", text, re.ASCII):
        raise ValueError("a path on the same host, such as /internal/metrics")
    return text


def _existing_file(text: str) -> str:
    if not Path(text).expanduser().is_file():
        raise ValueError("the path of a file that exists")
    return str(Path(text).expanduser())


class Option(Struct, frozen=True):
    parse: Callable[[str], object]  # raises ValueError with what it expected
    metavar: str | None  # None for a switch
    help: str
    secret: bool = False  # no message repeats its value
    repeats: bool = False  # its flag may be given several times, and `parse` gets a line for each


def _option(parse: Callable[[str], object], metavar: str | None, help_text: str, **traits: bool) -> dict[str, Option]:
    return {"option": Option(parse, metavar, help_text, **traits)}


@dataclass(frozen=True, slots=True)
class Settings:
    interval: float = field(default=1.0, metadata=_option(number_between(0.05, 3600), "S", "seconds between polls (1)"))
    window: float = field(
        default=10.0, metadata=_option(number_between(0.1, 3600), "S", "seconds that the live figures cover (10)")
    )
    duration: float | None = field(
        default=None, metadata=_option(number_between(0.05, 1e9), "S", "stop after this many seconds")
    )
    api_key: str | None = field(
        default=None,
        repr=False,
        metadata=_option(_key, "KEY", "the server's key; PHASETOP_API_KEY keeps it out of ps", secret=True),
    )
    ca_file: str | None = field(
        default=None, metadata=_option(_existing_file, "FILE", "the CA certificate (PEM) of an HTTPS server")
    )
    header: tuple[tuple[str, str], ...] = field(
        default=(),
        repr=False,
        metadata=_option(
            _headers, "HEADER", "'Name: value', sent with each request; may be repeated", secret=True, repeats=True
        ),
    )
    cert: str | None = field(
        default=None,
        metadata=_option(_existing_file, "FILE", "a client certificate (PEM), for a gateway", secret=True),
    )
    cert_key: str | None = field(
        default=None, metadata=_option(_existing_file, "FILE", "the key of --cert, if it is a file apart", secret=True)
    )
    metrics_path: str | None = field(
        default=None, metadata=_option(_url_path, "PATH", "where a gateway serves the engine's /metrics")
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
        default=None, metadata=_option(number_between(0.1, 1e6), "GB/S", "one device's peak memory bandwidth")
    )
    local: bool = field(default=False, metadata=_option(_switch, None, "the server runs on this machine's hardware"))
    gpu: tuple[int, ...] = field(default=(), metadata=_option(_indices, "N[,N]", "the GPUs that the server uses"))
    tensor_parallel: int | None = field(
        default=None, metadata=_option(_count, "N", "how many GPUs share each step, where the server does not say")
    )
    dcgm: str | None = field(
        default=None, repr=False, metadata=_option(str, "URL", "read a remote host's GPUs from its dcgm-exporter")
    )
    prometheus: str | None = field(
        default=None,
        repr=False,
        metadata=_option(str, "URL", "read the engines that this Prometheus scrapes, through it"),
    )
    prometheus_key: str | None = field(
        default=None,
        repr=False,
        metadata=_option(_key, "KEY", "a bearer token for it; --api-key is never sent there", secret=True),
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
    on_limit: str | None = field(
        default=None,
        repr=False,
        metadata=_option(str, "COMMAND", "run it when a limit breaks or clears; it gets the facts as JSON on stdin"),
    )
    no_gpu_counters: bool = field(
        default=False, metadata=_option(_switch, None, "leave NVIDIA's profiling counters (GPM) to other tools")
    )
    no_scrape: bool = field(
        default=False,
        metadata=_option(_switch, None, "leave llama-server's /metrics to other scrapers, and read only /slots"),
    )
    theme: str | None = field(
        default=None, metadata=_option(str, "NAME", "dark, light, high-contrast, terminal, or one of your own")
    )
    no_mouse: bool = field(
        default=False, metadata=_option(_switch, None, "leave the mouse to the terminal, for selecting text")
    )
    ascii: bool = field(default=False, metadata=_option(_switch, None, "draw with ASCII characters only"))


OPTIONS: Mapping[str, Option] = {each.name: each.metadata["option"] for each in fields(Settings)}


def parse_setting(name: str, text: str, where: str) -> Any:
    return checked(OPTIONS[name].parse, text, where, OPTIONS[name].secret)


def checked(parse: Callable[[str], _Value], text: str, where: str, secret: bool = False) -> _Value:
    """One parsed value, or a UsageError. `where` is how the user wrote its name, for the message."""
    try:
        return parse(text.strip())
    except ValueError as expected:
        found = "" if secret else f", not '{plain_text(text.rpartition('@')[2], 60)}'"
        raise UsageError(f"{where} must be {expected}{found}.") from None
