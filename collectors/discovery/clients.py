"""The program on this machine that holds a connection."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import psutil

from phasetop.collectors.clock import now_s
from phasetop.collectors.plain_text import plain_text

_INTERPRETER = re.compile(r"(python|pypy|node|bun|deno|ruby|perl)[\d.]*w?(\.exe)?", re.IGNORECASE)
_SCRIPT_ENDING = re.compile(r"\.(exe|py|[cm]?js|ts|rb|pl)$", re.IGNORECASE)
_CODE_FLAGS = ("-c", "-e", "-p", "--eval", "-")  # what follows is a program's text, which may hold a prompt or a key
_LONGEST_NAME = 32
_REMEMBERED_PROGRAMS = 8
_MOST_SEARCH_SHARE = 0.01  # of the time: a search through every process can take 0.1 s


def program_name(pid: int) -> str | None:
    """What its user would call it: for an interpreter, the script or module that it runs."""
    try:
        process = psutil.Process(pid)
        name, command = process.name(), process.cmdline()
    except (psutil.Error, OSError):
        return None
    if _INTERPRETER.fullmatch(name):
        name = _script(command[1:]) or name
    return plain_text(_SCRIPT_ENDING.sub("", name), _LONGEST_NAME) or None


def _script(arguments: list[str]) -> str | None:
    for argument in arguments:
        if argument in _CODE_FLAGS:
            return None
        if not argument.startswith("-"):
            # A Windows path is split at either kind of slash.
            return PureWindowsPath(argument).name if re.fullmatch(r"[\w./\\:@ -]+", argument) else None
    return None


def socket_inodes(pid: int) -> set[int]:
    """The sockets that a process holds, on Linux. Another user's process shows none."""
    inodes = set()
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):  # it may have just been closed
                target = os.readlink(descriptor.path)  # noqa: PTH115  a Path for each would double the cost
                if target.startswith("socket:["):
                    inodes.add(int(target[8:-1]))
    return inodes


class SocketHolders:
    """Names the programs behind sockets, on Linux. It looks first at the programs that it found before."""

    def __init__(self) -> None:
        self._known: deque[int] = deque(maxlen=_REMEMBERED_PROGRAMS)
        self._search_again_s = 0.0

    def names(self, inodes: set[int]) -> dict[int, str]:
        names: dict[int, str] = {}
        unknown = set(inodes)
        for pid in self._candidates():
            if held := unknown & socket_inodes(pid):
                unknown -= held
                if pid not in self._known:
                    self._known.appendleft(pid)
                if name := program_name(pid):
                    names |= dict.fromkeys(held, name)
            if not unknown:
                break
        return names

    def _candidates(self) -> Iterator[int]:
        yield from tuple(self._known)
        began_s = now_s()
        if began_s < self._search_again_s:
            return
        # A client is likely to be among the newest processes.
        for pid in sorted((int(each.name) for each in Path("/proc").iterdir() if each.name.isdecimal()), reverse=True):
            self._search_again_s = began_s + min((now_s() - began_s) / _MOST_SEARCH_SHARE, 5.0)
            yield pid
