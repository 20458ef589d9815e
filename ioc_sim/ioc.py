"""The soft IOC: a simulated machine behind the site's PVs."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from typing import Any

from caproto.asyncio.server import Context

from ioc_sim.area_detector import AreaDetector
from ioc_sim.machine import SimulatedMachine
from ioc_sim.ramps import ramped
from ioc_sim.records import Choice, Reading, Setpoint, display, fields, post
from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.units import Array

_TICK_S = 0.02


class Ioc:
    def __init__(self, machine: SimulatedMachine, rate_hz: float) -> None:
        self._machine, site = machine, machine.site
        self._readbacks = machine.as_left_by_operator()
        self._delivery = machine.deliver(self._readbacks)
        self._camera = AreaDetector(site.camera.shape, rate_hz, self._expose)
        self._pvs: dict[str, Any] = {
            site.camera.pv + name: pv for name, pv in self._camera.pvs.items()
        }
        for name, spec in site.knobs.items():
            self._pvs[spec.pv] = Setpoint(self._readbacks[name], spec.limits, spec.unit)
            self._pvs[spec.readback] = Reading(
                value=self._readbacks[name], **display(spec.limits, spec.unit)
            )
            for pv in (spec.pv, spec.readback):
                self._pvs |= {f"{pv}.{field}": each for field, each in fields(spec).items()}
                self._pvs[f"{pv}.VAL"] = self._pvs[pv]
        self._pvs |= {
            pv: Choice(value="Allowed", enum_strings=("Barred", "Allowed"))
            for pv in site.permit_pvs
        }
        self._pvs["PUMP:ON"] = Choice(value="Off", enum_strings=("Off", "On"))
        self._pvs |= {
            name: Reading(value=value, precision=6) for name, value in self._truth().items()
        }
        self._expose()  # compiles and solves all that a frame needs, before any client waits for one

    def _truth(self) -> dict[str, float]:
        beam = {name: getattr(self._delivery.truth, name) for name in TrackedBeam.columns()[1:]}
        return {
            f"TRUTH:{name}": value
            for name, value in (beam | self._machine.actual(self._readbacks)).items()
        }

    def _expose(self) -> Array:
        allowed = all(self._pvs[pv].value == "Allowed" for pv in self._machine.site.permit_pvs)
        return self._machine.shoot(
            self._delivery, beam_on=allowed, pump_on=self._pvs["PUMP:ON"].value == "On"
        )

    async def _follow_setpoints(self) -> None:
        """Readbacks are posted only with the beam that they make, so no later frame shows an older one."""
        site, last_s = self._machine.site, time.monotonic()
        while True:
            await asyncio.sleep(_TICK_S)
            setpoints = {name: float(self._pvs[spec.pv].value) for name, spec in site.knobs.items()}
            elapsed_s, last_s = time.monotonic() - last_s, time.monotonic()
            if setpoints == self._readbacks:
                continue
            readbacks = ramped(site, self._readbacks, setpoints, elapsed_s)
            self._delivery = await asyncio.to_thread(
                self._machine.deliver, readbacks, readbacks == setpoints
            )
            self._readbacks = readbacks
            for name, value in self._truth().items():
                await post(self._pvs[name], value)
            for name, spec in site.knobs.items():
                await post(self._pvs[spec.readback], readbacks[name])

    async def serve(self, on_ready: Callable[[], None]) -> None:
        context = Context({self._machine.site.prefix + name: pv for name, pv in self._pvs.items()})
        # With no repeater running, every beacon fails, harmlessly.
        logging.getLogger("caproto.ctx").addFilter(
            lambda record: "beacon" not in record.getMessage().lower()
        )

        async def started(_: Any) -> None:
            for listener in context.tcp_sockets.values():
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            on_ready()
            await asyncio.gather(self._camera.run(), self._follow_setpoints())

        await context.run(startup_hook=started)
