"""An imperfect machine: hidden calibration errors, an operator's last setting, and jitter."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ioc_sim.shots import POINTING_JITTER_URAD, Bursts, Delivery
from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.physics.diffraction.renderer import Rays, Renderer
from ued_autotune.physics.tracking.bunch import Bunch
from ued_autotune.physics.tracking.tracker import Resolution, Tracker

_AMPLITUDE_JITTER_REL, _PHASE_JITTER_DEG, _CHARGE_JITTER_REL = 2e-4, 0.1, 0.01
_PUMP_DIMMING = 0.2
# Each knob's error wanders as a sum of slow waves: in a day, by about this many σ of its calibration.
_DRIFT_SIGMAS, _DRIFT_WAVES, _DRIFT_PERIODS_H = 0.25, 4, (10.0, 100.0)
_LARGEST_ERROR_SIGMAS = 3.0
_START_DIVERGENCE_URAD, _START_ENERGY_MEV = (100.0, 200.0), (2.97, 3.09)
_START_TRIES = 400
_NO_RAYS = Rays(np.zeros((6, 0)))


class SimulatedMachine:
    """Each seed is another machine. `error_scale` multiplies its hidden errors: 0 is ideal."""

    def __init__(self, site: Site, seed: int = 0, error_scale: float = 1.0) -> None:
        self.site = site
        errors, self._starts, self._shots, drifts = np.random.default_rng(seed).spawn(4)
        self.age_h = 0.0  # how long it has drifted
        shape, (shortest_h, longest_h) = (len(site.knobs), _DRIFT_WAVES), _DRIFT_PERIODS_H
        self._drift_per_h = (
            2 * np.pi / (shortest_h * (longest_h / shortest_h) ** drifts.random(shape))
        )
        self._drift_phases = drifts.uniform(0, 2 * np.pi, shape)
        sigmas = errors.standard_normal(len(site.knobs)).clip(
            -_LARGEST_ERROR_SIGMAS, _LARGEST_ERROR_SIGMAS
        )
        self._error_sigmas = dict(zip(site.knobs, (error_scale * sigmas).tolist(), strict=True))
        # Other particles than the models were trained on.
        self._tracker = Tracker(site.beamline, Resolution(particles=4000, seed=seed + 1))
        self._renderer = Renderer(site.sample, site.camera, seed)

    @property
    def is_slow(self) -> bool:
        return self._tracker.solver == "3d"

    def made_round(self, particles: int | None = None) -> Self:
        """The same errors on the nearest beamline that tracks quickly."""
        twin = copy.copy(self)
        twin._tracker = Tracker(self.site.beamline.made_round(), Resolution("rz", particles))
        return twin

    def actual(self, knobs: Knobs) -> dict[str, float]:
        """What the knobs really do."""
        waves = np.sin(self._drift_per_h * self.age_h + self._drift_phases) - np.sin(
            self._drift_phases
        )
        drifts = _DRIFT_SIGMAS * waves.sum(axis=1) / np.sqrt(_DRIFT_WAVES)
        sigmas = {
            k: v + drift for (k, v), drift in zip(self._error_sigmas.items(), drifts, strict=True)
        }
        return {k: float(self.site.knobs[k].actual(v, sigmas[k])) for k, v in knobs.items()}

    def truth(self, knobs: Knobs) -> TrackedBeam:
        return self._beam(self._tracker.track(self.site.controls(self.actual(knobs))))

    def _beam(self, bunch: Bunch) -> TrackedBeam:
        return bunch.beam(self.site.camera.r11_per_r12)

    def as_left_by_operator(self) -> dict[str, float]:
        """A setting with a usable but wide beam. Other beamlines take the nearest that they have."""
        rough = Tracker(self.site.beamline.made_round(), Resolution("rz", 300, (12, 16), 2.0))
        tries = []
        for _ in range(_START_TRIES):
            knobs = {name: self._operator_value(name) for name in self.site.knobs}
            miss = _miss_from_usual_start(
                self._beam(rough.track(self.site.controls(self.actual(knobs))))
            )
            if miss == 0 and _miss_from_usual_start(self.truth(knobs)) == 0:
                return knobs
            tries.append((miss, knobs))
        return min(tries, key=lambda each: each[0])[1]

    def _operator_value(self, name: str) -> float:
        spec = self.site.knobs[name]
        if self.site.driven[name] == CHARGE:
            usual = spec.value_for(self.site.beamline.fixed_controls[CHARGE])
            return float(np.clip(usual, *spec.limits))
        return float(f"{spec.limits[0] + spec.span * self._starts.uniform(0.15, 0.8):.4g}")

    def deliver(self, knobs: Knobs, with_jitter: bool = True) -> Delivery:
        controls = self.site.controls(self.actual(knobs))
        jitters = {
            "gun_amplitude_rel": _AMPLITUDE_JITTER_REL,
            "gun_phase_deg": _PHASE_JITTER_DEG,
            CHARGE: _CHARGE_JITTER_REL * controls[CHARGE],
        }
        if (
            self.is_slow
        ):  # tracking each jitter would take seconds: only energy and charge get theirs
            each = Rays.of(bunch := self._tracker.track(controls))
            shares = np.zeros((2, 6, 1))
            shares[0, 2], shares[1, 5] = _AMPLITUDE_JITTER_REL, _CHARGE_JITTER_REL
            return Delivery(self._beam(bunch), each, shares * each.rows)
        changes = [{name: controls[name] + rms} for name, rms in jitters.items() if with_jitter]
        bunches = [self._tracker.track(controls | change) for change in ({}, *changes)]
        rays = np.array([Rays.of(bunch).rows for bunch in _in_common(bunches)])
        return Delivery(self._beam(bunches[0]), Rays(rays[0]), rays[1:] - rays[0])

    def shoot(
        self,
        delivery: Delivery,
        *,
        beam_on: bool = True,
        pump_on: bool = False,
        sample_in: bool = True,
        burst: int = 1,
    ) -> Array:
        """One shot's frame. A `burst` of shots share one drawing, each with its own pointing and noise."""
        dimming = _PUMP_DIMMING * pump_on if sample_in else 1.0
        if burst > 1 and beam_on:
            return self._bursts.frame(delivery, dimming, burst)
        rays = delivery.jittered(self._shots, POINTING_JITTER_URAD) if beam_on else _NO_RAYS
        return self._renderer.frame(rays, self._shots, dimming)

    @cached_property
    def _bursts(self) -> Bursts:
        return Bursts(self.site, self._renderer.detector, self._shots)


def _in_common(bunches: list[Bunch]) -> list[Bunch]:
    """The particles that arrive in every bunch, carrying each bunch's whole charge."""
    labels = bunches[0].label
    for bunch in bunches:
        labels = np.intersect1d(labels, bunch.label)
    kept = [bunch.select(np.isin(bunch.label, labels)) for bunch in bunches]
    return [
        replace(part, share=part.share * whole.share.sum() / max(part.share.sum(), 1e-12))
        for part, whole in zip(kept, bunches, strict=True)
    ]


def _miss_from_usual_start(beam: TrackedBeam) -> float:
    if not beam.ok:
        return np.inf
    pairs = ((beam.peak_width_urad, _START_DIVERGENCE_URAD), (beam.energy_mev, _START_ENERGY_MEV))
    pointing = max(np.hypot(beam.pointing_x_urad, beam.pointing_y_urad) / 300 - 1, 0)
    return float(
        pointing + sum(abs(np.log(value / np.clip(value, *ends))) for value, ends in pairs)
    )
