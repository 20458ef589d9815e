"""The pattern that a sample is expected to make.

STD-ML works in pixels, from the camera's axis and turned into the beam's x and y. A pattern lies
at `centre + scale × offsets`, where `scale` is the wavelength over the reference wavelength.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.imaging import Camera, Sample
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array, energy_mev_of, wavelength_angstrom
from ued_autotune.physics.diffraction.bloch import BlochSolver
from ued_autotune.physics.diffraction.crystal import rotation

CENTRE_REACH = 0.75  # of the peak spacing: a pattern further from the axis could be misindexed
_STRONG_SHARE = 0.1  # of the brightest reflection
_MOST_STRONG, _MOST_WEAK = 24, 12
_TILT_STEP_MRAD, _SCALE_STEP = 0.5, 0.15


class Pattern(NamedTuple):
    """Row 0 is the direct beam; rows 1 to `strong` are the strong reflections, the best seen first."""

    offsets: Array
    intensities: Array
    scale_terms: Array  # of ln I, linear and quadratic in ln scale
    slopes: Array  # d ln I / d(direction in pixels)
    slope_powers: Array  # a slope goes as the scale to this power
    curvatures: Array  # the mean second derivative of ln I in direction
    strong: int
    spacing: float  # between the closest strong peaks, the direct beam among them
    reference_angstrom: float
    blur_variance: float
    background_width: float
    hkl: Array


class Start(NamedTuple):
    """A first estimate of a pattern. Widths are the peaks' rms, blur included."""

    x: float
    y: float
    scale: float
    width_x: float = math.nan
    width_y: float = math.nan
    scale_variance: float = 0.0


def optics(site: Site) -> str:
    """Equal for sites whose frames look alike, however they are fetched and corrected."""
    apart = {name: Camera.model_fields[name].default for name in ("pv", "triggered", "pixel_maps")}
    return f"{site.sample.fingerprint()}-{site.camera.model_copy(update=apart).fingerprint()}"


@lru_cache(maxsize=16)
def expected_pattern(
    sample: Sample, camera: Camera, energy_range_mev: tuple[float, float]
) -> Pattern:
    longest, shortest = wavelength_angstrom(np.array(energy_range_mev))
    reference = math.sqrt(longest * shortest)
    hkl, g_per_angstrom, table = _solved(sample, reference)
    offsets = g_per_angstrom * reference * 1e6 / camera.pixel_urad
    kept, strong = _worth_modelling(offsets, table[0], shortest / reference, camera)
    if strong < 3:
        raise InputError(
            f"{sample.cif.name}: fewer than three strong reflections fall on the camera"
        )
    logs = np.log(table[:, kept] + 1e-12)
    step_px = _TILT_STEP_MRAD * 1e3 / camera.pixel_urad
    slopes = np.column_stack([logs[1] - logs[2], logs[3] - logs[4]]) / (2 * step_px)
    curvatures = (logs[1:5].mean(axis=0) - logs[0]) * 2 / step_px**2
    by_scale, steps = logs[[5, 0, 6]], [-_SCALE_STEP, 0, _SCALE_STEP]
    steepness = np.hypot(logs[[7, 1, 8]] - by_scale, logs[[9, 3, 10]] - by_scale)
    peaks = offsets[kept[: strong + 1]]
    distances = np.linalg.norm(peaks[:, None] - peaks, axis=2)
    return Pattern(
        offsets[kept],
        table[0, kept],
        np.polyfit(steps, by_scale, 2)[1::-1].T.copy(),
        slopes * (np.arange(len(kept)) <= strong)[:, None],
        np.polyfit(steps, np.log(steepness + 1e-6), 1)[0].clip(-3, 3),
        curvatures,
        strong,
        float(distances[distances > 0].min()),
        reference,
        (camera.blur_urad / camera.pixel_urad) ** 2,
        camera.background_urad / camera.pixel_urad,
        hkl[kept],
    )


def _worth_modelling(
    offsets: Array, intensities: Array, least_scale: float, camera: Camera
) -> tuple[Array, int]:
    """The reflections that can reach the frame, strong ones first, and how many are strong."""
    on_camera, size = offsets @ rotation(camera.rotation_deg).T, np.array(camera.shape[::-1])

    def beyond_edge(scale: float) -> Array:
        return (np.abs(scale * on_camera + camera.axis_px - size / 2) - size / 2).max(axis=1)

    hidden = (beyond_edge(1.0) > 0) | (
        np.hypot(*offsets.T) * camera.pixel_urad < camera.hole_radius_urad
    )
    order = 1 + np.lexsort((-intensities[1:].round(7), hidden[1:]))
    order = order[(beyond_edge(least_scale)[order] < size.min() / 4) & (intensities[order] > 1e-7)]
    is_strong = intensities[order] >= _STRONG_SHARE * intensities[order].max(initial=0)
    strong = order[is_strong][:_MOST_STRONG]
    return np.r_[
        0, strong, np.r_[order[is_strong][_MOST_STRONG:], order[~is_strong]][:_MOST_WEAK]
    ], len(strong)


@lru_cache(maxsize=16)
def _solved(sample: Sample, reference_angstrom: float) -> tuple[Array, Array, Array]:
    solver, step = BlochSolver(sample), _TILT_STEP_MRAD
    high, middle, low = energy_mev_of(reference_angstrom * np.exp([-_SCALE_STEP, 0, _SCALE_STEP]))
    states = [(x, y, middle) for x, y in ((0, 0), (step, 0), (-step, 0), (0, step), (0, -step))]
    states += [(x, y, energy) for x, y in ((0, 0), (step, 0), (0, step)) for energy in (high, low)]
    return (
        solver.hkl,
        solver.g_per_angstrom,
        solver.intensities(np.array(states) - [*sample.tilt_mrad, 0]),
    )
