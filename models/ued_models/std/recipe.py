"""The STD training set: labelled frames of Gaussian and of tracked beams."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ued_autotune.core.beam import OK, TrackedBeam
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.physics.diffraction.renderer import GaussianBeam, Rays, Renderer
from ued_autotune.physics.tracking.tracker import Tracker
from ued_models.dataset import latin_hypercube, part_rows
from ued_models.gts.recipe import SettingSampler
from ued_models.std.pattern import expected_pattern

_FRAMES_PER_RUN, _TRACKED_SHARE = 5, 0.7
_OWN_WIDTH_SHARE = (
    0.75  # of tracked beams: with their own divergence, spread and about their charge
)
_TUNED_SHARE = 0.15  # of tracked beams: like those that a tuned machine gives all day
_LUMPY_SHARE = 0.15  # of tracked beams: drawn from their macro-particles alone


@dataclass(frozen=True)
class BeamRanges:
    """Pointing is ± its value. Energy is spaced evenly, the other pairs logarithmically."""

    pointing_urad: float = 300.0
    divergence_urad: tuple[float, float] = (12.0, 250.0)
    largest_aspect: float = 1.5
    energy_mev: tuple[float, float] = (2.4, 3.4)
    energy_spread_rel: tuple[float, float] = (3e-4, 2e-2)
    charge_pc: tuple[float, float] = (0.05, 2.0)

    def beam(self, point: Array) -> GaussianBeam:
        def spaced(ends: tuple[float, float], fraction: float) -> float:
            return float(ends[0] * (ends[1] / ends[0]) ** fraction)

        stretch = math.sqrt(self.largest_aspect ** (2 * point[3] - 1))
        widths = spaced(self.divergence_urad, point[2]) * np.array([stretch, 1 / stretch])
        x, y = self.pointing_urad * (2 * point[:2] - 1)
        across, up = widths.clip(*self.divergence_urad)
        return GaussianBeam(
            x,
            y,
            across,
            up,
            self.energy_mev[0] + (self.energy_mev[1] - self.energy_mev[0]) * point[4],
            spaced(self.energy_spread_rel, point[5]),
            spaced(self.charge_pc, point[6]),
        )


@dataclass(frozen=True)
class StdRecipe:
    """`tracked_share` of the parts take their beams' shapes from the site's tracker."""

    site: Site
    rows: int
    seed: int = 0
    tracked_share: float = 0.0
    ranges: BeamRanges = dataclasses.field(default_factory=BeamRanges)
    rows_per_part: ClassVar[int] = 100

    def describe(self) -> dict[str, Any]:
        return {
            "stage": "std",
            "rows": self.rows,
            "seed": self.seed,
            "tracked_share": self.tracked_share,
            "ranges": dataclasses.asdict(self.ranges),
            "sample": self.site.sample.fingerprint(),
            "camera": self.site.camera.fingerprint(),
            "beamline": self.site.beamline.fingerprint() if self.tracked_share else None,
        }

    def is_tracked(self, part: int) -> bool:
        return math.floor((part + 1) * self.tracked_share) > math.floor(part * self.tracked_share)

    def make_part(self, part: int) -> dict[str, Array]:
        renderer = Renderer(self.site.sample, self.site.camera, self.seed)
        count = len(part_rows(self, part))
        frames, labels = np.empty((count, *self.site.camera.shape), np.uint16), []
        for index, (label, frame) in enumerate(self.frames(part, renderer)):
            frames[index] = frame
            labels.append(vars(label))
        columns = {name: np.array([label[name] for label in labels]) for name in labels[0]}
        flags = {"tracked": np.full(count, self.is_tracked(part)), "status": np.full(count, OK)}
        return columns | flags | {"frames": frames}

    def frames(self, part: int, renderer: Renderer) -> Iterator[tuple[GaussianBeam, Array]]:
        """Each frame, after the moments of the beam that made it."""
        rng = np.random.default_rng([self.seed, part, 1])
        shapes = _tracked_shapes(self.site, self.ranges, rng)
        for point in latin_hypercube(part_rows(self, part), self.rows, 7, self.seed):
            label = self.ranges.beam(point)
            if not self.is_tracked(part):
                yield label, renderer.frame(label, rng)
                continue
            rays, tracked, charge_pc = next(shapes)
            low, high = self.ranges.divergence_urad
            if low <= tracked.peak_width_urad <= high and rng.random() < _OWN_WIDTH_SHARE:
                own = ("divergence_x_urad", "divergence_y_urad", "energy_spread_rel")
                label = dataclasses.replace(
                    label,
                    charge_pc=charge_pc * math.exp(rng.normal(0, 0.6)),
                    **{
                        name: getattr(tracked, name.replace("divergence", "peak_width"))
                        for name in own
                    },
                )
            yield label, renderer.frame(_with_moments(rays, label), rng)


def training_recipe(site: Site, frames: int, seed: int) -> StdRecipe:
    """Wider than the beams that get the status "ok", so that those lie well inside."""
    pixel_urad = site.camera.pixel_urad
    spacing_urad = (
        expected_pattern(site.sample, site.camera, site.energy_range_mev).spacing * pixel_urad
    )
    ranges = BeamRanges(
        pointing_urad=0.33 * spacing_urad,
        divergence_urad=(max(0.7 * pixel_urad, 0.004 * spacing_urad), 0.275 * spacing_urad),
        largest_aspect=1.8,
        energy_mev=site.energy_range_mev,
        energy_spread_rel=(2e-4, 2.5e-2),
        charge_pc=(0.008, 6.0),
    )
    return StdRecipe(site, frames, seed, _TRACKED_SHARE, ranges)


def _tracked_shapes(
    site: Site, ranges: BeamRanges, rng: np.random.Generator
) -> Iterator[tuple[Rays, TrackedBeam, float]]:
    """Directions are as the camera sees them, and the rays have no size of their own."""
    sampler, tracker = SettingSampler(site), Tracker(site.beamline.made_round())
    lever = site.camera.r11_per_r12
    for _ in range(1000):
        point = rng.random(sampler.dimensions)
        controls = sampler.controls(
            sampler.near_best(point) if rng.random() < _TUNED_SHARE else point
        )
        bunch = tracker.track(controls)
        if (beam := bunch.beam(lever)).peak_width_urad < 2 * ranges.divergence_urad[1]:
            is_lumpy = rng.random() < _LUMPY_SHARE
            rays = Rays.of(dataclasses.replace(bunch, is_round=False) if is_lumpy else bunch)
            rays.rows[:2] += lever * rays.rows[3:5]
            rays.rows[3:5] = 0
            yield from [(rays, beam, controls[CHARGE] * beam.transmission)] * _FRAMES_PER_RUN
    raise InputError("the beamline gives no beams narrow enough to train on")


def _with_moments(rays: Rays, label: GaussianBeam) -> Rays:
    """The same shape and correlations, shifted and stretched."""
    rows = rays.rows.copy()
    means = label.pointing_x_urad, label.pointing_y_urad, label.energy_mev
    widths = label.divergence_x_urad, label.divergence_y_urad, label.energy_spread_rel * means[2]
    for row, mean, width in zip(rows, means, widths, strict=False):
        row[:] = mean + (row - row.mean()) * (width / row.std())
    rows[5] *= label.charge_pc / rows[5].sum()
    return Rays(rows)
