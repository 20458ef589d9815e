"""The soft IOC: a simulated machine behind the site's PVs."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ioc_sim.area_detector import AreaDetector
from ioc_sim.machine import SimulatedMachine
from ioc_sim.plant import Plant
from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.knobs import KnobSpec
from ued_autotune.core.operation import Permit
from ued_autotune.core.soft_pvs import Choice, Reading, Setpoint, Text, display, post, serve
from ued_autotune.core.units import Array

_TICK_S = 0.02
_FAULT_RANGES = {"dropped_frames": (0, 1), "drift": (0, 1e5), "hysteresis": (0, 0.5)}


class _Knob(Setpoint):
    def __init__(self, plant: Plant, name: str) -> None:
        spec = plant.machine.site.knobs[name]
        super().__init__(plant.setpoints[name], spec.limits, spec.unit)
        self._write = partial(plant.write, name)

    def accepted(self, value: Any) -> float:
        return self._write(super().accepted(value))


class Ioc:
    def __init__(self, machine: SimulatedMachine, rate_hz: float, drift: float = 0.0) -> None:
        self._plant, site = Plant(machine), machine.site
        self._plant.faults.drift = drift
        self._site, self._delivery = site, self._plant.delivery()
        self._camera = AreaDetector(site.camera.shape, rate_hz, self._expose)
        self._pvs: dict[str, Any] = {site.camera.pv + k: pv for k, pv in self._camera.pvs.items()}
        for name, spec in site.knobs.items():
            self._add_knob(name, spec)
        self._beam_permits = [each for each in site.all_permits if not each.allows_hold]
        self._pvs |= {each.pv: _permit_pv(each) for each in site.all_permits}
        self._pump = self._pvs[site.pump_pv or "PUMP:ON"] = Choice(
            value="Off", enum_strings=("Off", "On")
        )
        self._pvs |= {
            name: Reading(value=value, precision=6) for name, value in self._truth().items()
        }
        self._pvs["SIMULATION"] = Reading(value=1)
        for name, usual in vars(self._plant.faults).items():
            self._add_fault(name, usual)
        self._expose()  # compiles and solves all that a frame needs, before any client waits for one

    def _add_knob(self, name: str, spec: KnobSpec) -> None:
        value = self._plant.readbacks[name]
        self._pvs[spec.readback] = Reading(value=value, **display(spec.limits, spec.unit))
        self._pvs[spec.pv] = _Knob(self._plant, name)
        low, high = spec.limits
        for pv in (spec.pv, spec.readback):
            ends = {"DRVL": low, "DRVH": high, "LOPR": low, "HOPR": high}
            self._pvs |= {f"{pv}.{field}": Reading(value=end) for field, end in ends.items()}
            self._pvs |= {f"{pv}.EGU": Text(value=spec.unit), f"{pv}.VAL": self._pvs[pv]}
        if spec.done_pv:
            self._pvs[spec.done_pv] = Reading(value=spec.done_value)

    def _add_fault(self, name: str, usual: Any) -> None:
        choices = (
            ["Off", "On"]
            if isinstance(usual, bool)
            else ["none", *(k[:25] for k in self._site.knobs)]
        )

        async def on_write(value: Any) -> None:
            setattr(
                self._plant.faults, name, value if name in _FAULT_RANGES else choices.index(value)
            )
            if name == "rf_trip":
                await self._set_permits(not self._plant.faults.rf_trip)

        pv = self._pvs[f"FAULT:{name.upper()}"] = (
            Setpoint(usual, _FAULT_RANGES[name])
            if name in _FAULT_RANGES
            else Choice(value=choices[0], enum_strings=choices[:16])
        )
        pv.on_write = on_write

    async def _set_permits(self, given: bool) -> None:
        for each in self._beam_permits:
            await post(self._pvs[each.pv], _permit_pv(each, given).value)

    def _truth(self) -> dict[str, float]:
        beam = {name: getattr(self._delivery.truth, name) for name in TrackedBeam.columns()[1:]}
        knobs = self._plant.machine.actual(self._plant.fields)
        return {f"TRUTH:{name}": value for name, value in (beam | knobs).items()}

    def _expose(self) -> Array | None:
        values = {each: self._pvs[each.pv].value for each in self._beam_permits}
        permitted = all(
            each.is_given({"Barred": 0, "Allowed": 1}.get(v, v)) for each, v in values.items()
        )
        return self._plant.expose(
            self._delivery, permitted, self._pump.value == "On", self._camera.rate_hz
        )

    async def _follow_setpoints(self) -> None:
        """Readbacks are posted only with the beam that they make, so no later frame shows an older one."""
        plant, last_s, shown = self._plant, time.monotonic(), None
        while True:
            await asyncio.sleep(_TICK_S)
            elapsed_s, last_s = time.monotonic() - last_s, time.monotonic()
            plant.advance(elapsed_s)
            setpoints = dict(plant.setpoints)
            if shown == (shown := (dict(plant.readbacks), setpoints, plant.machine.age_h)):
                continue
            await self._post_flags(lambda name: self._pvs[self._site.knobs[name].readback].value)
            self._delivery = await asyncio.to_thread(plant.delivery)
            for name, value in self._truth().items():
                await post(self._pvs[name], value)
            for name, spec in self._site.knobs.items():
                if spec.readback != spec.pv:
                    await post(self._pvs[spec.readback], plant.readbacks[name])
            await self._post_flags(plant.readbacks.__getitem__)

    async def _post_flags(self, position: Callable[[str], float]) -> None:
        for name, spec in self._site.knobs.items():
            if spec.done_pv:
                is_done = position(name) == self._plant.setpoints[name]
                await post(
                    self._pvs[spec.done_pv],
                    spec.done_value if is_done else float(not spec.done_value),
                )

    async def serve(self, on_ready: Callable[[], None]) -> None:
        async def work() -> None:
            on_ready()
            await asyncio.gather(self._camera.run(), self._follow_setpoints())

        await serve({self._site.prefix + name: pv for name, pv in self._pvs.items()}, work)


def _permit_pv(permit: Permit, given: bool = True) -> Any:
    if permit.equals == 1:
        return Choice(value="Allowed" if given else "Barred", enum_strings=("Barred", "Allowed"))
    ends = [end for end in (permit.equals, permit.low, permit.high) if end is not None]
    good, away = sum(ends) / len(ends), 2 * max(map(abs, ends)) + 1
    bad = good - away if permit.equals is None and permit.high is None else good + away
    return Setpoint(good if given else bad, (-1e12, 1e12))
