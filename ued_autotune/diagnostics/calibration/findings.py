"""The steps that fill in a `Calibration`, each with its notes and what it finds missing."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ued_autotune.archive.calibrations import Calibration
from ued_autotune.core.errors import InputError
from ued_autotune.core.pixel_maps import PixelMaps, write_pixel_maps
from ued_autotune.core.site import Site, revised
from ued_autotune.core.units import Array, wavelength_angstrom
from ued_autotune.diagnostics.calibration import response
from ued_autotune.diagnostics.calibration.geometry import Geometry
from ued_autotune.diagnostics.choice import diagnoser_for

_INDEXED_FRAMES, _REFINING_FRAMES = 3, 32


def from_pixels(
    patterns: Sequence[Array], darks: Sequence[Array], mask: Array | None
) -> tuple[Calibration, list[Array], Array]:
    """All that needs no pattern; the first few frames' light; and the shadow."""
    mean, notes = np.mean(patterns, axis=0, dtype=float), []
    dark = response.from_darks(darks) if len(darks) else response.from_patterns(mean)
    level = dark.offset_counts + dark.excess
    # What is a spike even in the faintest of the frames is the pixel's own doing.
    is_bad = dark.is_bad | response.spikes(np.min(patterns, axis=0) - level)
    is_shadow = response.shadow(mean - level, is_bad | response.spikes(mean - level)) | (
        False if mask is None else mask == 0
    )
    is_usable = ~(is_bad | ndimage.binary_dilation(is_shadow))
    if is_usable.mean() < 0.1:
        raise InputError("next to nothing of these frames is usable")
    lights = [each - level for each in patterns[:_INDEXED_FRAMES]]
    lights = [
        np.where(response.spikes(each), ndimage.median_filter(each, 3), each) for each in lights
    ]
    read_noise = dark.read_noise_counts * (1 if len(darks) else math.sqrt(len(patterns)))
    gain = response.gain_counts([each - level for each in patterns[:8]], is_usable, read_noise)
    if not len(darks):
        notes.append(
            "without darks, the dark level and read noise are those of the frames' darkest part"
        )
    if not gain > 0:
        notes.append(
            "the background is too faint to show the gain, which is taken as 1 count an electron"
        )
    kind, top = np.asarray(patterns[0]).dtype, max(float(np.max(each)) for each in patterns)
    is_clipped = sum(int(np.sum(each == top)) for each in patterns) > 8
    camera = {
        "width_px": mean.shape[1],
        "height_px": mean.shape[0],
        "offset_counts": dark.offset_counts,
        "read_noise_counts": math.sqrt(max(read_noise**2 - (kind.kind != "f") / 12, 0.0)),
        "gain_counts": gain if gain > 0 else 1.0,
        "saturation_counts": max(round(top), 1)
        if is_clipped
        else min(np.iinfo(kind).max, 2**32)
        if kind.kind != "f"
        else 2**32,
    }
    notes.append(
        f"dark level {dark.offset_counts:.4g} ± {camera['read_noise_counts']:.2g} counts,"
        f" gain {camera['gain_counts']:.3g},"
        f" {is_bad.sum()} bad pixels, {is_shadow.mean():.1%} in shadow"
    )
    maps = PixelMaps(is_usable, dark.excess.astype(np.float32))
    return Calibration(lights[0], maps, camera, notes=notes), lights, is_shadow


def add_place(
    found: Calibration, seen: list[Geometry], best: Geometry, site: Site, is_shadow: Array
) -> float:
    """Fill in the axis and the rotation. Returns the pattern's scale."""
    if not best.peaks:
        found.missing.append("a pattern: these frames show no spots or rings")
    elif not math.isfinite(best.centre.real):
        found.missing.append(
            "the pattern's centre: no two Friedel pairs are in view, so it cannot be told"
        )
    else:
        found.pattern_centre_px = best.centre.real, best.centre.imag
        found.notes.append(
            f"the pattern's centre is at column {best.centre.real:.2f}, row {best.centre.imag:.2f}"
        )
        if not math.isfinite(best.px_per_g):
            along = "" if best.has_rings else f" along {list(site.sample.zone)}"
            found.missing.append(
                f"the crystal (--cif, --zone): the peaks are not those of {site.sample.cif.name}{along}"
            )
    if found.missing:
        return math.nan
    hole, good = (
        response.round_hole(is_shadow),
        [each for each in seen if abs(each.px_per_g / best.px_per_g - 1) < 0.02],
    )
    centre = np.mean([each.centre for each in good])
    if site.camera.centre_px:
        axis, source = site.camera.centre_px, "as the site states"
    elif hole:
        axis, source = hole[:2], "the hole's centre"
    else:
        axis = float(centre.real), float(centre.imag)
        source = "the patterns' own centre, so their pointing counts as 0"
    is_about_axis = hole and math.dist(hole[:2], axis) < 2
    found.camera |= {
        "centre_px": [round(float(each), 2) for each in axis],
        "hole_radius_urad": hole[2] if hole and is_about_axis else 0.0,
    }
    found.notes.append(f"the axis is {source}")
    if not best.has_rings:
        found.camera["rotation_deg"] = float(np.median([each.rotation_deg for each in good]))
        found.notes.append(
            f"the camera is turned by {found.camera['rotation_deg']:.2f}°,"
            " if the crystal is as [sample] says"
        )
    return float(np.mean([each.px_per_g for each in good]))


def add_blur(found: Calibration, hits: Sequence[Array], site: Site | None) -> None:
    blur_urad = response.blur_px(hits) * found.camera["pixel_urad"] if hits else math.nan
    if hits and math.isnan(blur_urad):
        raise InputError("the frames of single electrons show no hits wider than a pixel")
    if (
        not hits
        and site
        and site.camera.blur_is_known
        and "blur_urad" in site.camera.model_fields_set
    ):
        blur_urad = site.camera.blur_urad
    is_known = not math.isnan(blur_urad)
    found.camera |= {"blur_urad": blur_urad if is_known else 0.0, "blur_is_known": is_known}
    found.notes.append(
        f"the blur is {blur_urad:.3g} µrad"
        if is_known
        else "a pattern cannot tell blur from divergence: without --hits or blur_urad in the site file,"
        " divergence is reported as an upper bound"
    )


def refine(found: Calibration, site: Site, patterns: Sequence[Array], is_scale_known: bool) -> None:
    """The diagnostics allow for the pulls on a peak that a plain fit does not."""
    with tempfile.TemporaryDirectory() as folder:
        write_pixel_maps(maps := Path(folder) / "maps.h5", found.maps)
        changes: dict[str, Any] = {
            "camera": revised(site.camera, **found.camera, pixel_maps=maps),
            "sample": revised(site.sample, **found.sample),
            "energy_range_mev": (0.75 * found.energy_mev, 1.25 * found.energy_mev),
        }
        try:
            beams = list(
                map(
                    diagnoser_for(revised(site, **changes, models=Path(folder))),
                    patterns[:_REFINING_FRAMES],
                )
            )
        except InputError as error:
            found.notes.append(f"diagnostics cannot read this pattern: {error}")
            return
    energies = [beam.energy_mev for beam in beams if beam.ok]
    found.notes.append(f"with this calibration, {len(energies)} of {len(beams)} frames read as ok")
    if energies and is_scale_known:
        found.energy_mev = float(np.median(energies))
    elif energies:
        factor = float(
            wavelength_angstrom(found.energy_mev) / wavelength_angstrom(np.median(energies))
        )
        found.camera["pixel_urad"] *= factor
    if not site.energy_range_mev[0] < found.energy_mev < site.energy_range_mev[1]:
        found.notes.append(
            f"{found.energy_mev:.4g} MeV is outside the site's energy_range_mev: change that"
        )
