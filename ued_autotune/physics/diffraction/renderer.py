"""Frames of Gaussian beams and of tracked particles."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ued_autotune.core.imaging import Camera, Sample
from ued_autotune.core.units import (
    ELECTRONS_PER_PC,
    Array,
    mean_wavelength_excess,
    wavelength_angstrom,
    wavelength_per_energy,
)
from ued_autotune.physics.compiled import kernel
from ued_autotune.physics.diffraction import drawing
from ued_autotune.physics.diffraction.crystal import rotation
from ued_autotune.physics.diffraction.detector import Detector
from ued_autotune.physics.diffraction.reflections import Reflections, scatterer
from ued_autotune.physics.tracking.bunch import Bunch

_POINTING_REACH_URAD = 1500.0
_ROUND_RAYS = 16_000


@dataclass(frozen=True)
class GaussianBeam:
    """The paper's beam: Gaussian and uncorrelated in direction, position and energy."""

    pointing_x_urad: float = 0.0
    pointing_y_urad: float = 0.0
    divergence_x_urad: float = 18.0
    divergence_y_urad: float = 18.0
    energy_mev: float = 3.0
    energy_spread_rel: float = 1e-3
    charge_pc: float = 0.5
    size_um: float = 0.0


@dataclass(frozen=True)
class Rays:
    """Particles in random order. Rows: x′, y′ (µrad), energy (MeV), x, y (µm), charge (pC)."""

    rows: Array

    @classmethod
    def of(cls, bunch: Bunch) -> Self:
        bunch = bunch.with_rings_drawn(max(_ROUND_RAYS // max(len(bunch), 1), 3))
        place_um = bunch.x_m * 1e6, bunch.y_m * 1e6
        rows = np.array(
            [*bunch.angles_urad, bunch.energy_mev, *place_um, bunch.share * bunch.launched_pc]
        )
        return cls(rows.take(np.random.default_rng(0).permutation(len(bunch)), axis=1))


class Renderer:
    """One sample and camera. `seed` places the camera's hot pixels."""

    def __init__(self, sample: Sample, camera: Camera, seed: int = 0) -> None:
        self.camera, self.detector = camera, Detector(camera, seed)
        self._to_px = rotation(camera.rotation_deg) / camera.pixel_urad
        self._axis_px = np.array(camera.axis_px)
        corner_px = np.maximum(self._axis_px, np.array(camera.shape[::-1]) - self._axis_px)
        reach_urad = float(np.hypot(*corner_px)) * camera.pixel_urad + _POINTING_REACH_URAD
        self._scatterer = scatterer(sample, reach_urad)
        self._blur_px2 = (camera.blur_urad / camera.pixel_urad) ** 2
        after_spline = self._blur_px2 + drawing.PIXEL_VARIANCE - drawing.SPLINE_VARIANCE
        self._spline = after_spline > 0
        self._taps = drawing.blur_taps(after_spline if self._spline else self._blur_px2)

    def frame(
        self, beam: GaussianBeam | Rays, rng: np.random.Generator, dimming: float = 0.0
    ) -> Array:
        return self.detector.expose(self.electrons(beam, dimming), rng)

    def electrons(self, beam: GaussianBeam | Rays, dimming: float = 0.0) -> Array:
        """The expected electrons in each pixel. A pump takes `dimming` from every diffracted peak."""
        image = np.full(self.camera.shape, self.camera.dark_current_electrons, np.float32)
        if isinstance(beam, GaussianBeam):
            self._draw(image, beam, dimming)
        elif beam.rows[5].sum() > 0:
            mean, rms = _moments(beam.rows)
            size_um = math.sqrt(rms[3] * rms[4])
            like = (*mean[:2], *rms[:2], mean[2], rms[2] / mean[2], beam.rows[5].sum(), size_um)
            self._draw(image, GaussianBeam(*like), dimming, beam, mean[3:5])
        image *= self.detector.is_open
        return image

    def _draw(
        self,
        image: Array,
        beam: GaussianBeam,
        dimming: float,
        rays: Rays | None = None,
        position_um: Array | float = 0.0,
    ) -> None:
        camera = self.camera
        mean = np.array([beam.pointing_x_urad, beam.pointing_y_urad, beam.energy_mev])
        spread_mev = beam.energy_spread_rel * beam.energy_mev
        rms = np.array([beam.divergence_x_urad, beam.divergence_y_urad, spread_mev]) + 1e-9
        resolution_urad = math.hypot(min(rms[:2]), camera.blur_urad, camera.pixel_urad / 3)
        reflections = self._scatterer.reflections(mean, rms, resolution_urad)
        reflections.terms[1:] *= 1 - dimming
        direct_px = self._axis_px + self._to_px @ (mean[:2] + camera.r11_per_r12 * position_um)
        incident = beam.charge_pc * ELECTRONS_PER_PC
        diffracted = incident * (1 - camera.background_fraction)
        electrons = diffracted * reflections.mean_intensity
        sharp = 1 - camera.tail_fraction
        if rays is not None:
            self._draw_rays(image, rays, reflections, mean, rms, electrons)
        if rays is None or camera.tail_fraction:
            centres, covariances = self._peaks(beam, rms, reflections)
            for part, blur_px2 in (
                (sharp if rays is None else 0.0, self._blur_px2),
                (camera.tail_fraction, (camera.tail_urad / camera.pixel_urad) ** 2),
            ):
                blurred = covariances + np.array([blur_px2, 0, blur_px2])
                drawing.add_gaussians(image, electrons * part, centres + direct_px, blurred)
        wide_px2 = (camera.background_urad / camera.pixel_urad) ** 2
        background = np.array([incident - diffracted])
        drawing.add_gaussians(
            image, background, direct_px[None], np.array([[wide_px2, 0, wide_px2]])
        )

    def _peaks(
        self, beam: GaussianBeam, rms: Array, reflections: Reflections
    ) -> tuple[Array, Array]:
        """Each peak's centre from the direct beam, and its covariance, in pixels."""
        offsets = reflections.g_per_angstrom * wavelength_angstrom(beam.energy_mev) * 1e6
        offsets *= 1 + mean_wavelength_excess(beam.energy_mev) * beam.energy_spread_rel**2
        smear = -offsets * wavelength_per_energy(beam.energy_mev) * beam.energy_spread_rel
        # An intensity that slopes across the beam pulls the peak's centre.
        slopes = reflections.terms[:, 1:4] / (reflections.mean_intensity[:, None] + 1e-12)
        slopes = slopes.clip(-1, 1)
        centres = (offsets + slopes[:, :2] * rms[:2] + slopes[:, 2:] * smear) @ self._to_px.T
        widths = rms[:2] ** 2 + (self.camera.r11_per_r12 * beam.size_um) ** 2
        common = (self._to_px * widths) @ self._to_px.T
        x, y = self._to_px @ smear.T
        return centres, np.column_stack([x * x, x * y, y * y]) + common.ravel()[[0, 1, 3]]

    def _draw_rays(
        self,
        image: Array,
        rays: Rays,
        reflections: Reflections,
        mean: Array,
        rms: Array,
        electrons: Array,
    ) -> None:
        camera, pad = self.camera, len(self._taps) // 2 + 1
        per_pc = ELECTRONS_PER_PC * (1 - camera.background_fraction) * (1 - camera.tail_fraction)
        to_px = np.hstack([self._to_px, self._to_px * camera.r11_per_r12])
        rows = _on_camera(rays.rows, to_px, self._axis_px + pad, mean, rms, per_pc)
        rows[2] = wavelength_angstrom(rows[2])
        padded = np.zeros((camera.height_px + 2 * pad, camera.width_px + 2 * pad), np.float32)
        g_px = reflections.g_per_angstrom @ self._to_px.T * 1e6
        drawing.add_particles(padded, rows, g_px, reflections.terms, electrons, self._spline)
        drawing.add_blurred(image, padded, self._taps)


@kernel
def _moments(rows: Array) -> tuple[Array, Array]:
    mean, rms, weights = np.zeros(5), np.zeros(5), rows[5]
    total = weights.sum()
    for k in range(5):
        row, first, second = rows[k], 0.0, 0.0
        for i in range(len(row)):
            first += weights[i] * row[i]
            second += weights[i] * row[i] * row[i]
        mean[k], rms[k] = first / total, math.sqrt(max(second / total - (first / total) ** 2, 0.0))
    return mean, rms


@kernel
def _on_camera(
    rows: Array, to_px: Array, axis_px: Array, mean: Array, rms: Array, per_pc: float
) -> Array:
    """The rows that `add_particles` takes, with energy in the place of wavelength."""
    out = np.empty((7, rows.shape[1]), np.float32)
    for k in range(2):
        a, b, c, d = to_px[k]
        for i in range(rows.shape[1]):
            out[k, i] = (
                axis_px[k] + a * rows[0, i] + b * rows[1, i] + c * rows[3, i] + d * rows[4, i]
            )
    for i in range(rows.shape[1]):
        out[2, i], out[3, i] = rows[2, i], rows[5, i] * per_pc
    for k in range(3):
        for i in range(rows.shape[1]):
            out[4 + k, i] = (rows[k, i] - mean[k]) / rms[k]
    return out
