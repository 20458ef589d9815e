"""From frames to a pattern's centre, its peaks with their indices, and its scale on the camera."""

import cmath
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # `signal` is slow to load, and only rings need it
from scipy import ndimage

from ued_autotune.core.site import Site, revised
from ued_autotune.core.units import Array
from ued_autotune.diagnostics.calibration.lattice import index_spots, pattern_centre
from ued_autotune.diagnostics.calibration.spots import find_spots
from ued_autotune.diagnostics.ring_diagnoser import ring_table
from ued_autotune.diagnostics.rings import RingImage, bumps, fit_rings
from ued_autotune.physics.diffraction.bloch import BlochSolver

_ROUND_ENOUGH, _RINGS_EXPLAINED = 0.5, 0.85
_FARTHEST_G_PER_ANGSTROM = 2.5


class Geometry(NamedTuple):
    """What could not be found is NaN."""

    peaks: list[dict[str, Any]]
    centre: complex = complex(math.nan, math.nan)
    px_per_g: float = math.nan
    rotation_deg: float = math.nan
    has_rings: bool = False


def geometries(
    lights: Sequence[Array], is_usable: Array, is_shadow: Array, site: Site, energy_mev: float
) -> list[Geometry]:
    images = [RingImage(light, is_usable) for light in lights]
    if images[0].roundness() > _ROUND_ENOUGH and len(_listed_rings(images[0])) > 1:
        if not (site.sample.polycrystalline or site.sample.is_users_own):
            # Some scale would lay the default crystal's many rings on any few.
            return [
                Geometry(_listed_rings(image), image.centre, has_rings=True) for image in images
            ]
        film = revised(site, sample=revised(site.sample, polycrystalline=True))
        return [_of_rings(image, *ring_table(film, energy_mev)) for image in images]
    solver = BlochSolver(site.sample)
    intensities = solver.intensities(np.array([[*(-np.array(site.sample.tilt_mrad)), energy_mev]]))[
        0
    ]
    g = solver.g_per_angstrom @ (1, 1j)
    kept = (np.abs(g) > 0) & (np.abs(g) < _FARTHEST_G_PER_ANGSTROM) & (intensities > 1e-8)
    table = solver.hkl[kept], g[kept], intensities[kept]
    return [
        _of_spots(light, is_usable, is_shadow, table, site.camera.rotation_deg) for light in lights
    ]


def _label(hkl: Array) -> str:
    return "(" + " ".join(map(str, hkl.tolist())) + ")"


def _of_spots(
    light: Array, is_usable: Array, is_shadow: Array, table: tuple[Array, ...], near_deg: float
) -> Geometry:
    spots, (hkl, g, intensities) = find_spots(light, is_usable), table
    clear_px = (
        ndimage.distance_transform_edt(~is_shadow)
        if is_shadow.any()
        else np.full(light.shape, np.inf)
    )
    # A spot at the shadow's edge is cut off, or is the direct beam's leak.
    spots = [
        s
        for s in spots
        if ndimage.map_coordinates(clear_px, [[s.y_px], [s.x_px]], order=0, mode="nearest")
        > 2 * s.sigma_px
    ]
    peaks = [spot._asdict() | {"hkl": ""} for spot in spots]
    if (centre := pattern_centre(spots, is_shadow)) is None:
        return Geometry(peaks)
    if (found := index_spots(spots, centre, g, intensities, is_usable, near_deg)) is None:
        return Geometry(peaks, centre)
    for peak, row in zip(peaks, found.rows, strict=True):
        peak["hkl"] = _label(hkl[row]) if row >= 0 else ""
    return Geometry(
        peaks, found.centre, abs(found.px_per_g), math.degrees(cmath.phase(found.px_per_g))
    )


def _listed_rings(image: RingImage) -> list[dict[str, Any]]:
    for _ in range(3):
        image.recentre()
    profile = image.profile()
    heights, steps = bumps(profile), np.arange(len(profile.radii))
    noise = 1.5 * np.median(np.abs(np.diff(profile.means, 2))) / 2.4
    tops = scipy.signal.find_peaks(heights, prominence=max(3 * noise, 0.01 * heights.max()))[0]
    left, right = (
        np.interp(each, steps, profile.radii)
        for each in scipy.signal.peak_widths(heights, tops)[2:]
    )
    step = np.median(np.diff(profile.radii))  # `bumps` smooths by one step
    sigmas = np.sqrt((((right - left) / 2.355) ** 2 - step**2).clip(0.01))
    centre = {"x_px": image.centre.real, "y_px": image.centre.imag}
    return [
        centre
        | {
            "radius_px": radius,
            "sigma_px": sigma,
            "counts": (2 * math.pi) ** 1.5 * radius * sigma * height,
            "hkl": "",
        }
        for radius, sigma, height in zip(
            ((left + right) / 2).tolist(), sigmas.tolist(), heights[tops].tolist(), strict=True
        )
    ]


def _of_rings(image: RingImage, hkl: Array, g: Array, intensities: Array) -> Geometry:
    peaks = _listed_rings(image)
    radius_px, brightest = (
        max(peaks, key=lambda each: each["counts"] / each["radius_px"])["radius_px"],
        np.argsort(-intensities / g)[:4],
    )
    fits = [
        fit_rings(image, g, intensities, 0.97 * scale, 1.03 * scale)
        for scale in radius_px / g[brightest]
    ]
    fit = max(fits, key=lambda each: each.explained)
    if fit.explained < _RINGS_EXPLAINED:
        return Geometry(peaks, image.centre, has_rings=True)
    for peak in peaks:
        off_px = np.abs(g * fit.values[2] - peak["radius_px"])
        likeliest = (np.log(intensities) - (off_px / 0.3) ** 2).argmax()
        peak["hkl"] = _label(hkl[likeliest]) if off_px[likeliest] < 1 + peak["sigma_px"] else ""
    return Geometry(peaks, image.centre, float(fit.values[2]), has_rings=True)
