"""STD-ML from end to end: one frame in, one beam out."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ued_autotune.core.beam import MERGED, OK, SATURATED, Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array, wavelength_angstrom
from ued_autotune.diagnostics import verdict
from ued_autotune.diagnostics.alignment import AlignedSum
from ued_autotune.diagnostics.locate import locate, search_grid
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.diagnostics.reader import Reader
from ued_autotune.diagnostics.scene import Scene, scene_of
from ued_autotune.physics.diffraction.crystal import rotation
from ued_models.std import views
from ued_models.std.conversion import beam_of
from ued_models.std.correction import corrected, may_be_gaussian
from ued_models.std.counts import Counts
from ued_models.std.examination import Networks, examine
from ued_models.std.leak import sharpen_by_leak
from ued_models.std.pattern import Pattern, Start, expected_pattern, optics
from ued_models.std.shape import SIZE
from ued_models.store import SHIPPED, read_card, read_model, whole_card


class Reading(NamedTuple):
    """Estimates and errors in the order of `ued_models.std.shape`, or only a status."""

    status: str
    coarse_width_px: float = math.nan
    estimates: Array = np.empty(0)
    errors: Array = np.empty(0)


class Diagnoser(Reader):
    """Reads a single crystal's spots, with the site's current model unless `folder` holds another."""

    def __init__(self, site: Site, folder: Path | None = None) -> None:
        super().__init__(site)
        self.pattern = expected_pattern(site.sample, site.camera, site.energy_range_mev)
        self._largest_scale = (
            wavelength_angstrom(site.energy_range_mev[0]) / self.pattern.reference_angstrom
        )
        self._search = search_grid(self.pattern, site.camera, self._largest_scale)
        self.card, weights = read_model(site, "std", folder)
        with whole_card(self.card):
            check_card(self.card, site)
        self._lately: Start | None = None
        self._networks = Networks.of(weights, self.card.get("reshape_from", math.inf))

    def __call__(self, frame: Array, charge_pc: float | None = None) -> Beam:
        electrons = self.electrons(frame)
        return self.beam(self.read(self.counter.counts(electrons), electrons), charge_pc)

    def follow(self, frame: Array, charge_pc: float | None = None) -> Beam:
        """It looks first where the pattern has lately been, which saves searching for it."""
        electrons, near = self.electrons(frame), self._lately
        counts = self.counter.counts(electrons)
        reading = self.read(counts, electrons, near)
        if near and not (reading.status == OK and _is_near(reading, near, self.pattern)):
            reading, near = self.read(counts, electrons), None
        self._lately = _followed(near, reading) if reading.status == OK else None
        return self.beam(reading, charge_pc)

    def with_scene(self, frame: Array, charge_pc: float | None = None) -> tuple[Beam, Scene | None]:
        electrons = self.electrons(frame)
        counts = self.counter.counts(electrons)
        reading = self.read(counts, electrons)
        scene = scene_of(counts, self.pattern, reading.estimates) if reading.status == OK else None
        return self.beam(reading, charge_pc), scene

    def warmed_up(self) -> Self:
        """Read a sketch of the pattern, so that any compiling is done before beam time is spent."""
        camera, peaks = self.site.camera, slice(1, self.pattern.strong + 1)
        places = self.pattern.offsets[peaks] @ rotation(camera.rotation_deg).T + camera.axis_px
        across, down = (
            np.exp(-((np.arange(size) - at[:, None]) ** 2) / 8)
            for size, at in zip(camera.shape[::-1], places.T, strict=True)
        )
        electrons = 1e4 * (down.T * self.pattern.intensities[peaks]) @ across
        sketch = camera.offset_counts + camera.gain_counts * electrons
        self.with_scene(sketch.clip(0, 2**16 - 1).astype(np.uint16))
        return self

    def average(self, frames: Iterable[Array], charge_pc: float | None = None) -> Beam:
        """One beam from several shots, aligned on each other first so that jitter widens nothing."""
        stack, refused = AlignedSum(self.counter.usable), []
        for frame in frames:
            electrons = self.electrons(frame)
            counts = self.counter.counts(electrons)
            shot = self.read(counts, electrons)
            if shot.status == OK:
                stack.add(electrons, counts, shot.estimates, shot.errors)
            else:
                refused.append(self.beam(shot, charge_pc))
        if stack.shots <= len(refused):
            return pooled(refused)
        whole = self.read(self.counter.counts(stack.electrons, stack.usable, stack.shots))
        if whole.status == OK:
            stack.correct(whole.estimates, whole.errors)
        return self.beam(whole, charge_pc)

    def beam(self, reading: Reading, charge_pc: float | None) -> Beam:
        if not len(reading.estimates):
            return Beam(
                reading.status,
                coarse_width_urad=reading.coarse_width_px * self.site.camera.pixel_urad,
            )
        charge_pc = self.charge_or_usual(charge_pc)
        return beam_of(reading.estimates, reading.errors, self.pattern, self.site.camera, charge_pc)

    def read(
        self, counts: Counts, electrons: Array | None = None, near: Start | None = None
    ) -> Reading:
        """`electrons`, the single shot behind `counts`, is looked at for saturation."""
        rough = near or locate(counts, self.pattern, self._search)
        if not (examined := examine(counts, self.pattern, rough, self._networks)):
            return Reading(*verdict.without_pattern(counts, self.pattern))
        cells, fit, shape, outputs = examined
        status, width = verdict.of_fit(fit, cells, counts, self.pattern, self._largest_scale)
        if status != OK:
            return Reading(status, width)
        if electrons is not None and verdict.is_saturated(
            electrons, fit, counts, self.pattern, self.site.camera
        ):
            return Reading(SATURATED, width)
        estimates, errors = corrected(outputs, shape)
        if verdict.has_merged_halos(fit, width, errors[SIZE] / 2, self.pattern):
            return Reading(MERGED, math.exp(estimates[SIZE] / 2))
        if electrons is not None and may_be_gaussian(outputs):
            sharpen_by_leak(estimates, errors, fit, counts, self.pattern)
        return Reading(OK, width, estimates, errors)


def _is_near(reading: Reading, near: Start, pattern: Pattern) -> bool:
    """Within what the brightest-peak network was trained to correct."""
    x, y = reading.estimates[:2].tolist()
    return (
        math.hypot(x - near.x, y - near.y) < views.crop_cell(pattern) + reading.coarse_width_px / 3
    )


def _followed(near: Start | None, reading: Reading) -> Start:
    """The mean of the last few shots, which is nearer to the next one than the last is."""
    x, y, log_scale = reading.estimates[:3].tolist()
    if near:
        x, y = near.x + (x - near.x) / 8, near.y + (y - near.y) / 8
    return Start(x, y, math.exp(log_scale))


def check_card(card: dict[str, Any], site: Site) -> None:
    """The shipped model serves any site. One that was trained for a site serves that site alone."""
    data = card["data"]
    was_for = card.get("fits", f"{data['sample']}-{data['camera']}")
    if was_for in (optics(site), f"{site.sample.fingerprint()}-{site.camera.fingerprint()}"):
        return
    if card["id"] != read_card(SHIPPED, "std")["id"]:
        raise InputError(
            f"the STD model {card['id']} was trained for another sample or camera; make a new one"
            " with `ued-autotune retrain std`, or choose another with `ued-autotune models use`"
        )
