"""The daemon's life: start disarmed, serve until told to stop, and leave the machine in order."""

import asyncio
import gc
import ipaddress
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress

from ued_autotune.archive.site_data import unfinished
from ued_autotune.core.errors import InputError, RefusedError
from ued_autotune.core.loopback import daemon_port
from ued_autotune.core.site import Site
from ued_autotune.core.soft_pvs import serve
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.machine.lock import DAEMON, sole_writer
from ued_autotune.service.controller import Controller
from ued_autotune.service.feed import Feed
from ued_autotune.service.operators import DISARMED, Operators
from ued_autotune.service.protocol import pv_prefix
from ued_autotune.service.publisher import Publisher
from ued_autotune.service.pvs import Commands, readings
from ued_autotune.service.retraining import Retraining
from ued_autotune.service.states import Event
from ued_autotune.service.watch import Watch

_LONGEST_WIND_DOWN_S = 60.0


def run_daemon(
    site: Site, site_options: list[str], echo: Callable[[str], None], ready: Callable[[str], None]
) -> None:
    """`site_options` name the same site to a command that the daemon starts."""
    interfaces, port = _addresses(site), daemon_port(site)
    hosts = {_resolved(host) for host in site.daemon.command_hosts}
    with sole_writer(site, DAEMON), closing(EpicsMachine(site, patient=True)) as machine:
        _check_port(interfaces, port)
        machine.may_trigger, operators, feed = False, Operators(echo), Feed(site, machine)
        watch, retraining = (
            Watch(site, machine, feed, operators),
            Retraining(site_options, operators.tell),
        )
        controller, pvs = Controller(site, machine, operators, feed, retraining), readings(site)
        pvs |= Commands(controller, operators, pvs["REPLY"], hosts).pvs
        publisher = Publisher(site, pvs, feed, watch, operators, controller, retraining)
        operators.tell(". ".join(filter(None, (unfinished(site), DISARMED))))
        threads = [threading.Thread(target=each.run, daemon=True) for each in (feed, watch)]
        # A shot must not wait 5 ms for the interpreter, nor 50 for a sweep of all that is loaded.
        sys.setswitchinterval(1e-3)
        gc.freeze()

        async def work() -> None:
            stop, publishing = asyncio.Event(), asyncio.create_task(publisher.run())
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
            for thread in threads:
                thread.start()
            ready(f"ready: {pv_prefix(site)} on {', '.join(interfaces)}, port {port}")
            while not (stop.is_set() or publishing.done()) and all(
                each.is_alive() for each in threads
            ):
                await asyncio.sleep(0.05)
            retraining.stop()
            await asyncio.to_thread(_wind_down, operators)
            feed.stopping.set()
            if publishing.done():
                publishing.result()
            if not stop.is_set():
                raise RuntimeError("a thread of the daemon has died")

        try:
            asyncio.run(
                serve(
                    {pv_prefix(site) + name: pv for name, pv in pvs.items()}, work, interfaces, port
                )
            )
        finally:
            feed.stopping.set()
            with suppress(RuntimeError):  # it may never have started
                threads[0].join(0.5)
            feed.recorder.close()


def _wind_down(operators: Operators) -> None:
    """A hold stays where it is. Anything else goes back, unless that would have to wait for a permit."""
    operators.may_wait_for_permit = False
    with suppress(RefusedError):
        operators.fire(
            Event.ABORT
            if operators.job == "hold" or operators.state == "no permit"
            else Event.REVERT,
            "the daemon is stopping",
        )
    operators.wait_until_at_rest(_LONGEST_WIND_DOWN_S)
    operators.set_mode("observe")


def _addresses(site: Site) -> list[str]:
    interfaces = (
        ["127.0.0.1"] if site.loopback else [_resolved(each) for each in site.daemon.interfaces]
    )
    if all(ipaddress.ip_address(each).is_loopback for each in interfaces):
        os.environ.update(
            EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO", EPICS_CAS_BEACON_ADDR_LIST="127.0.0.1"
        )
    return interfaces


def _resolved(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError as error:
        raise InputError(f"[daemon] names the host {host!r}: {error}") from None


def _check_port(interfaces: list[str], port: int) -> None:
    """caproto would quietly share it, and then be found only now and then."""
    for interface in interfaces:
        try:
            socket.create_server((interface, port)).close()
        except OSError as error:
            raise InputError(
                f"cannot serve on {interface}:{port} ({error.strerror}); set [daemon] port"
            ) from None
