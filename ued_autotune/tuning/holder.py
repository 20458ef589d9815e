"""Keeping the beam as it was, against drift, by the smallest moves that will do.

The model gives only slopes. Pointing and energy are corrected through them. A wider beam does not
say on which side of the focus it lies, so one trial move comes first: with the known slope of the
defocus, two widths fix the focus.
"""

import math
from typing import NamedTuple

import numpy as np

from ued_autotune.core.beam import Beam
from ued_autotune.core.beamline import STEERING
from ued_autotune.core.knobs import Knobs
from ued_autotune.tuning.objective import POINTING
from ued_models.gts.model import GtsModel

_SURE_SIGMAS = 3.0
_NEAR_FLOOR = 1.4  # a beam within this of the model's floor was tuned for the least width


class Correction(NamedTuple):
    knobs: dict[str, float]
    why: str


class Holder:
    """`beam` at `knobs` is the target. Call `decide` with each new measurement."""

    def __init__(
        self, gts: GtsModel, knobs: Knobs, beam: Beam, locked: tuple[str, ...] = ()
    ) -> None:
        site = self._site = gts.site
        self._gts, self.target, self._width_urad = gts, beam, beam.peak_width_urad

        def free(control: str | None) -> str | None:
            knob = control and site.knob_for(control)
            return None if knob in locked else knob

        self._steerers = [knob for control in STEERING if (knob := free(control))]
        self._amplitude, self._lens = free("gun_amplitude_rel"), free(gts.layout.focus)
        model = gts.beam_at(knobs)
        floor_urad = math.sqrt(model["floor_x_urad"] * model["floor_y_urad"])
        self._seeks_least = beam.peak_width_urad < _NEAR_FLOOR * floor_urad
        self._direction = 1.0
        self._trials: list[tuple[float, float]] = []  # the lens and the width, while refocusing

    @property
    def is_settled(self) -> bool:
        """False in the middle of refocusing, which must not be left half done."""
        return not self._trials

    def decide(self, knobs: Knobs, beam: Beam) -> Correction | None:
        if self._trials:
            return self._refocus(knobs, beam)
        return self._steer(knobs, beam) or self._try_focus(knobs, beam)

    def _slope(self, knobs: Knobs, knob: str, name: str) -> float:
        step = 1e-3 * self._site.knobs[knob].span
        there = self._gts.beam_at({**knobs, knob: knobs[knob] + step})
        return (there[name] - self._gts.beam_at(knobs)[name]) / step

    def _within_limits(self, wanted: Knobs) -> dict[str, float]:
        specs = self._site.knobs
        return {k: float(np.clip(specs[k].rounded(v), *specs[k].limits)) for k, v in wanted.items()}

    def _steer(self, knobs: Knobs, beam: Beam) -> Correction | None:
        bands, wanted, reasons = self._site.hold, dict[str, float](), []
        off = np.array([getattr(beam, name) - getattr(self.target, name) for name in POINTING])
        noise_urad = _SURE_SIGMAS * max(map(beam.error, POINTING))
        if self._steerers and np.hypot(*off) > max(bands.pointing_deadband_urad, noise_urad):
            slopes = [
                [self._slope(knobs, knob, name) for knob in self._steerers] for name in POINTING
            ]
            moves = np.linalg.lstsq(slopes, -0.8 * off)[0]
            wanted |= {
                knob: knobs[knob] + move for knob, move in zip(self._steerers, moves, strict=True)
            }
            reasons.append(f"pointing off by {np.hypot(*off):.0f} µrad")
        off_mev = beam.energy_mev - self.target.energy_mev
        band_mev = max(
            bands.energy_deadband_rel * beam.energy_mev, _SURE_SIGMAS * beam.energy_mev_err
        )
        if (knob := self._amplitude) and abs(off_mev) > band_mev:
            wanted[knob] = knobs[knob] - off_mev / self._slope(knobs, knob, "energy_mev")
            reasons.append(f"energy off by {1000 * off_mev:+.1f} keV")
        wanted = {k: v for k, v in self._within_limits(wanted).items() if v != knobs[k]}
        return Correction(wanted, " and ".join(reasons)) if wanted else None

    def _try_focus(self, knobs: Knobs, beam: Beam) -> Correction | None:
        width, lens = beam.peak_width_urad, self._lens
        if self._seeks_least:
            self._width_urad = min(self._width_urad, width)
        off = width / self._width_urad - 1
        if not lens or abs(off) < self._site.hold.divergence_deadband_rel:
            return None
        defocus = (
            math.sqrt(abs(width**2 - self._width_urad**2))
            if self._seeks_least
            else abs(off) * width
        )
        step = self._direction * 0.7 * defocus / abs(self._slope(knobs, lens, "defocus_x_urad"))
        for each in (step, -step):
            if (trial := self._within_limits({lens: knobs[lens] + each}))[lens] != knobs[lens]:
                self._trials = [(knobs[lens], width)]
                return Correction(trial, f"peak width off by {off:+.1%}")
        return None

    def _refocus(self, knobs: Knobs, beam: Beam) -> Correction | None:
        lens = self._lens
        assert lens
        self._trials.append((knobs[lens], beam.peak_width_urad))
        if len(self._trials) == 2:
            (first, before), (second, after) = self._trials
            rate, step = self._slope(knobs, lens, "defocus_x_urad"), second - first
            focus = (first + second) / 2 - (after**2 - before**2) / (2 * rate**2 * step)
            floor2 = after**2 - (rate * (second - focus)) ** 2
            beside = 0.0 if self._seeks_least else math.sqrt(max(self._width_urad**2 - floor2, 0))
            move = focus + math.copysign(beside / rate, first - focus) - first
            self._direction = math.copysign(1, move)
            best = first + float(np.clip(move, -3 * abs(step), 3 * abs(step)))
            if abs(rate * (best - second)) > 0.1 * after:
                return Correction(self._within_limits({lens: best}), "the focus is found")
        aim = 0.0 if self._seeks_least else self._width_urad
        (best, width), self._trials = min(self._trials, key=lambda each: abs(each[1] - aim)), []
        # Whatever is left is no matter of focus, and trying again would only shake the beam.
        is_back = abs(beam.peak_width_urad - aim) > abs(width - aim) + 0.01 * width
        if self._seeks_least or abs(width / aim - 1) > self._site.hold.divergence_deadband_rel:
            self._width_urad = width if is_back else beam.peak_width_urad
        return Correction({lens: best}, "that did not help") if is_back else None
