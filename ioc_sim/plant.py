"""The machine in time: knobs that ramp and lag, slow drift, and the faults that can be switched on."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ioc_sim.machine import SimulatedMachine
from ioc_sim.shots import Delivery
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.units import Array

_DRIFT_STEP_H = 0.01
# Drawing a frame takes 2 ms or more, which would leave a fast camera's clients no time.
_EVERY_SHOT_UP_TO_HZ, _DRAWINGS_PER_S = 121.0, 20.0
_SATURATING_GAIN = 3000
_CLAMP_REL = 0.02  # of a knob's span, about where it was when the fault began


@dataclass
class Faults:
    """`stuck_knob` and `clamped_write` count the site's knobs from 1; 0 is none."""

    rf_trip: bool = False
    laser_loss: bool = False
    stuck_knob: int = 0
    clamped_write: int = 0
    frozen_camera: bool = False
    dropped_frames: float = 0.0  # their share
    saturation: bool = False
    sample_out: bool = False
    drift: float = 0.0  # hours of drift in an hour
    hysteresis: float = 0.0  # the width of each solenoid's loop, as a share of its span


class Plant:
    def __init__(self, machine: SimulatedMachine, start: Knobs | None = None) -> None:
        self.machine, self.faults = machine, Faults()
        self.setpoints = dict(start or machine.as_left_by_operator())
        self.readbacks, self.fields = dict(self.setpoints), dict(self.setpoints)
        self._drifted_h, self._clamp_centres = 0.0, dict(self.setpoints)
        self._delivered: tuple[object, Delivery] | None = None
        self._last_frame: Array | None = None
        self._drops = np.random.default_rng(0)

    def write(self, knob: str, value: float) -> float:
        """The setpoint that results."""
        if list(self.setpoints).index(knob) + 1 == self.faults.clamped_write:
            centre, reach = (
                self._clamp_centres[knob],
                _CLAMP_REL * self.machine.site.knobs[knob].span,
            )
            value = min(max(value, centre - reach), centre + reach)
        else:
            self._clamp_centres[knob] = value
        self.setpoints[knob] = value
        return value

    def advance(self, duration_s: float) -> None:
        site = self.machine.site
        magnets = [each.control for each in site.beamline.solenoids]
        for number, (name, spec) in enumerate(site.knobs.items(), 1):
            if number == self.faults.stuck_knob:
                continue
            here, to, reach = (
                self.readbacks[name],
                self.setpoints[name],
                spec.ramp_per_s * duration_s,
            )
            here = self.readbacks[name] = (
                to if abs(to - here) <= reach else here + math.copysign(reach, to - here)
            )
            play = self.faults.hysteresis * spec.span / 2 * (site.driven[name] in magnets)
            self.fields[name] = min(max(self.fields[name], here - play), here + play)
        self._drifted_h += self.faults.drift * duration_s / 3600
        if abs(self._drifted_h) >= _DRIFT_STEP_H:
            self.machine.age_h, self._drifted_h = self.machine.age_h + self._drifted_h, 0.0

    def delivery(self) -> Delivery:
        """The beam now. Tracking its jitter too is left until the knobs have arrived."""
        knobs, is_settled = (
            dict(self.fields),
            self.readbacks == self.setpoints or self.faults.stuck_knob,
        )
        if self.machine.is_slow and self._delivered and not is_settled:
            return self._delivered[1]
        key = knobs, self.machine.age_h, bool(is_settled)
        if self._delivered is None or self._delivered[0] != key:
            before = self._delivered[1] if self._delivered else None
            # Drift alone changes the beam, but hardly how it jitters.
            is_drift = before and self._delivered and self._delivered[0][::2] == key[::2]  # type: ignore[index]
            delivery = self.machine.deliver(knobs, bool(is_settled) and not is_drift)
            if before and is_drift and before.rays.rows.shape == delivery.rays.rows.shape:
                delivery = replace(delivery, responses=before.responses)
            self._delivered = key, delivery
        return self._delivered[1]

    def expose(
        self,
        delivery: Delivery,
        permitted: bool = True,
        pump_on: bool = False,
        rate_hz: float = 0.0,
    ) -> Array | None:
        """One shot's frame, or None if it is dropped."""
        faults = self.faults
        if faults.dropped_frames and self._drops.random() < faults.dropped_frames:
            return None
        if faults.frozen_camera and self._last_frame is not None:
            return self._last_frame
        burst = math.ceil(rate_hz / _DRAWINGS_PER_S) if rate_hz > _EVERY_SHOT_UP_TO_HZ else 1
        beam_on = permitted and not (faults.rf_trip or faults.laser_loss)
        frame = self.machine.shoot(
            delivery, beam_on=beam_on, pump_on=pump_on, sample_in=not faults.sample_out, burst=burst
        )
        if faults.saturation:
            camera = self.machine.site.camera
            counts = (frame - camera.offset_counts) * _SATURATING_GAIN + camera.offset_counts
            frame = counts.clip(0, min(camera.saturation_counts, 2**16 - 1)).astype(np.uint16)
        self._last_frame = frame
        return frame
