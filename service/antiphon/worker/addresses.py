"""Which gateways a worker's `gateway` setting means at this moment."""

import asyncio
import socket
from urllib.parse import urlsplit

from antiphon.errors import StartupError


class GatewayAddresses:
    """A host's name stands for all its addresses: those of IPv4, if it has any."""

    def __init__(self, setting: str) -> None:
        """`setting` has commas between its entries. Raises `StartupError`."""
        self._known: dict[str, set[str]] = {entry: set() for entry in setting.split(",")}
        for entry in self._known:
            if not entry.startswith("ipc://"):
                _host_and_port(entry)

    async def resolve(self) -> set[str]:
        """A name that cannot be resolved keeps the addresses that it had."""
        found = await asyncio.gather(*map(_resolve, self._known))
        for entry, addresses in zip(self._known, found, strict=True):
            self._known[entry] = addresses or self._known[entry]
        return set().union(*self._known.values())


def _host_and_port(entry: str) -> tuple[str, int]:
    try:
        parts = urlsplit(entry)
        if parts.scheme == "tcp" and parts.hostname and parts.port and not parts.path:
            parts.hostname.encode("idna")
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise StartupError(f"{entry!r} is not a gateway's worker address, such as tcp://HOST:8001")


async def _resolve(entry: str) -> set[str]:
    if entry.startswith("ipc://"):
        return {entry}
    host, port = _host_and_port(entry)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        return set()
    ours = {f"tcp://{each[4][0]}:{port}" for each in found if each[0] == socket.AF_INET}
    return ours or {f"tcp://[{each[4][0]}]:{port}" for each in found}
