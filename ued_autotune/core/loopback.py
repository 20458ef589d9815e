"""Keeping Channel Access on this computer. These must be set before any EPICS library starts."""

import os
import re
import socket
from contextlib import ExitStack
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ued_autotune.core.site import Site

_LOOPBACK = re.compile(r"(127(\.\d+){3}|localhost)(:\d+)?")
_ADDRESS_LISTS = ("EPICS_CA_ADDR_LIST", "EPICS_CAS_INTF_ADDR_LIST", "EPICS_CAS_BEACON_ADDR_LIST")
_DAEMON_PORT_OFFSET = 10


def daemon_port(site: Site) -> int:
    """A port of its own, since a search finds only one of two servers that share a port."""
    return (
        site.daemon.port
        or int(os.environ.get("EPICS_CA_SERVER_PORT") or 5064) + _DAEMON_PORT_OFFSET
    )


def daemon_address(site: Site) -> str:
    host = (
        "127.0.0.1" if site.loopback else site.daemon.interfaces[0].replace("0.0.0.0", "127.0.0.1")
    )
    return f"{host}:{daemon_port(site)}"


def prepare_client(site: Site) -> None:
    """Look for the site's daemon too, and for a simulated site on this computer alone."""
    if site.loopback:
        stay_on_loopback()
    addresses = [*os.environ.get("EPICS_CA_ADDR_LIST", "").split(), daemon_address(site)]
    os.environ["EPICS_CA_ADDR_LIST"] = " ".join(dict.fromkeys(addresses))


def stay_on_loopback() -> None:
    """Drop every address that is not this computer's own. Ports are left as they are set."""
    for name in _ADDRESS_LISTS:
        local = [each for each in os.environ.get(name, "").split() if _LOOPBACK.fullmatch(each)]
        os.environ[name] = " ".join(local) or "127.0.0.1"
    os.environ.update(EPICS_CA_AUTO_ADDR_LIST="NO", EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO")
    os.environ.pop("EPICS_CA_NAME_SERVERS", None)


def private_loopback() -> dict[str, str]:
    """The variables for a server and its clients on free ports, where they meet nobody else."""
    server, repeater = _free_ports(2)
    return dict.fromkeys(_ADDRESS_LISTS, "127.0.0.1") | {
        "EPICS_CA_ADDR_LIST": f"127.0.0.1 127.0.0.1:{server + _DAEMON_PORT_OFFSET}",
        "EPICS_CA_AUTO_ADDR_LIST": "NO",
        "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_CA_SERVER_PORT": str(server),
        "EPICS_CAS_SERVER_PORT": str(server),
        "EPICS_CA_REPEATER_PORT": str(repeater),
        "EPICS_CAS_BEACON_PORT": str(repeater),
    }


def _free_ports(count: int) -> list[int]:
    """Free for both TCP and UDP, as is the daemon's port beside each."""
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            tcp = held.enter_context(socket.socket())
            udp = held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            tcp.bind(("127.0.0.1", 0))
            try:
                udp.bind(tcp.getsockname())
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    beside = "127.0.0.1", tcp.getsockname()[1] + _DAEMON_PORT_OFFSET
                    held.enter_context(socket.socket(type=kind)).bind(beside)
            except OSError, OverflowError:
                continue
            ports.append(tcp.getsockname()[1])
    return ports
