"""The GTS training set: a Latin hypercube of tracker runs."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.physics.tracking.tracker import Resolution, Tracker
from ued_models.dataset import latin_hypercube, part_rows
from ued_models.gts.ranges import control_ranges, from_unit

VALLEY_SHARE = 0.6
_VALLEY_WIDTH = 0.025  # of the solenoid's range
_ROUGH = Resolution("rz", particles=200, mesh=(12, 12), step=2.5)


class SettingSampler:
    """Turns points of the unit cube into controls. Some are moved into the divergence's valley."""

    def __init__(self, site: Site) -> None:
        self._site, self._ranges = site, control_ranges(site)
        self._focus = [
            each.control for each in site.beamline.solenoids if each.control in self._ranges
        ]
        self._rough = Tracker(site.beamline.made_round(), _ROUGH)
        self.dimensions = len(self._ranges) + 1

    def controls(self, point: Array) -> dict[str, float]:
        controls = self._site.beamline.fixed_controls | from_unit(self._ranges, point[:-1])
        if point[-1] < VALLEY_SHARE and self._focus:
            # Uniform for the hypercube, heavy-tailed for the valley's walls.
            across = math.sinh(4 * (point[list(self._ranges).index(self._focus[-1])] - 0.5))
            controls[self._focus[-1]] = self._near_focus(controls, self._focus[-1], across)
        return controls

    def near_best(self, point: Array) -> Array:
        """The point, drawn to the valley's floor at a small spot and a low phase."""
        drawn = np.r_[point[:-1], 0.0]
        for index, name in enumerate(self._ranges):
            if name in ("laser_sigma_um", "gun_phase_deg"):
                drawn[index] = 0.05 + 0.25 * point[index]
            elif name in self._focus[-1:]:
                drawn[index] = 0.4 + 0.2 * point[index]
        return drawn

    def _near_focus(self, controls: dict[str, float], name: str, across: float) -> float:
        low, high = self._ranges[name]
        probes = low + (high - low) * np.array([0.25, 0.5, 0.75])
        lever = self._site.camera.r11_per_r12
        widths = [
            self._rough.track(controls | {name: p}).beam(lever).peak_width_urad for p in probes
        ]
        if not np.isfinite(widths).all():
            return controls[name]
        curvature, slope, _ = np.polyfit(probes, np.square(widths), 2)
        value = -slope / (2 * curvature) + across * _VALLEY_WIDTH * (high - low)
        return float(value) if curvature > 0 and low <= value <= high else controls[name]


@dataclass(frozen=True)
class GtsRecipe:
    site: Site
    rows: int
    seed: int = 0
    resolution: Resolution = field(default_factory=Resolution)
    rows_per_part: ClassVar[int] = 50

    def describe(self) -> dict[str, Any]:
        tracker = Tracker(self.site.beamline, self.resolution)
        return {
            "stage": "gts",
            "rows": self.rows,
            "seed": self.seed,
            "beamline": self.site.beamline.fingerprint(),
            "ranges": control_ranges(self.site),
            "resolution": [tracker.solver, tracker.particles, tracker.mesh, self.resolution.step],
        } | ({"r11_per_r12": self.site.camera.r11_per_r12} if self.site.camera.r11 else {})

    def make_part(self, part: int) -> dict[str, Array]:
        sampler, tracker = SettingSampler(self.site), Tracker(self.site.beamline, self.resolution)
        points = latin_hypercube(part_rows(self, part), self.rows, sampler.dimensions, self.seed)
        rows = [
            _run(tracker, sampler.controls(point), self.site.camera.r11_per_r12) for point in points
        ]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _run(tracker: Tracker, controls: dict[str, float], lever: float) -> dict[str, Any]:
    try:
        beam = tracker.track(controls).beam(lever)
    except (InputError, ArithmeticError) as error:
        beam = TrackedBeam(f"failed: {error}")
    return controls | beam.as_dict()
