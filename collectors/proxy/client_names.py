"""What to call the client at the other end of a connection."""

import math
import sys
from pathlib import Path

from phasetop.collectors.discovery.clients import SocketHolders
from phasetop.collectors.transport.address import is_loopback

_LOOK_EVERY_S = 0.25  # a load test opens connections far faster than they can be looked up
_REMEMBERED = 4096


class ClientNames:
    def __init__(self) -> None:
        self._holders = SocketHolders()
        self._by_connection: dict[tuple[str, int], str] = {}
        self._by_agent: dict[int, str] = {}
        self._due_s = -math.inf

    def name(self, host: str, port: int, user_agent: str, time_s: float) -> str:
        """The local program's name, else its address."""
        if sys.platform != "linux" or not is_loopback(host):
            return host
        if len(self._by_connection) > _REMEMBERED:
            self._by_connection, self._by_agent = {}, {}
        agent = hash(user_agent)
        if (host, port) not in self._by_connection and time_s >= self._due_s:
            self._due_s = time_s + _LOOK_EVERY_S
            inodes = _inodes_at(port, "tcp6" if ":" in host else "tcp")
            for name in self._holders.names(inodes).values() if inodes else ():
                self._by_connection[host, port] = self._by_agent[agent] = name
        return self._by_connection.get((host, port)) or self._by_agent.get(agent, host)


def _inodes_at(local_port: int, table: str) -> set[int]:
    rows = (line.split() for line in Path("/proc/net", table).read_text().splitlines()[1:])
    return {int(row[9]) for row in rows if row[1].endswith(f":{local_port:04X}")} - {0}
