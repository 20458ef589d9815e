"""`calibrate`: a camera's description, from darks and a few patterns."""

import itertools
import math
import time
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ued_autotune.archive.calibrations import Calibration
from ued_autotune.archive.rows import Rows
from ued_autotune.core.errors import InputError, MachineError
from ued_autotune.core.frame_files import read_frames
from ued_autotune.core.site import SiteLike, load_site, revised
from ued_autotune.core.units import Array, energy_mev_of, wavelength_angstrom
from ued_autotune.diagnostics.calibration import findings
from ued_autotune.diagnostics.calibration.geometry import geometries
from ued_autotune.diagnostics.images import binned

if TYPE_CHECKING:
    from ued_autotune.client.session import Session

LIVE_FRAMES = 32
_MOST_FRAMES, _MOST_PIXELS = 200, 2**27
_WAIT_FOR_DARKS_S = 120.0


def stack_of(paths: Iterable[Path]) -> list[Array]:
    """As many of the frames as a calibration can use."""
    frames: list[Array] = []
    for frame in itertools.islice(read_frames(paths) if paths else (), _MOST_FRAMES):
        frames.append(np.array(frame.pixels))
        if len(frames) * frame.pixels.size >= _MOST_PIXELS:
            break
    return frames


def live_darks(session: Session, patterns: Sequence[Array]) -> list[Array]:
    """Waits until the frames have lost their pattern."""
    deadline = time.monotonic() + _WAIT_FOR_DARKS_S

    def contrast(frame: Array) -> float:
        """Over cells so large that noise and hot pixels count for nothing."""
        return float(binned(frame, np.ones(frame.shape, bool), min(frame.shape) // 16).std())

    def is_dark(frame: Array) -> bool:
        return contrast(frame) < 0.4 * contrast(patterns[0])

    while time.monotonic() < deadline:
        if is_dark(session.frames(1)[0]) and all(
            map(is_dark, darks := session.frames(LIVE_FRAMES))
        ):
            return darks
    raise MachineError(f"the beam was not blocked within {_WAIT_FOR_DARKS_S:g} s")


def calibrate(
    patterns: Sequence[Array],
    site: SiteLike = None,
    *,
    darks: Sequence[Array] = (),
    hits: Sequence[Array] = (),
    mask: Array | None = None,
    energy_mev: float | None = None,
    pixel_urad: float | None = None,
    cif: str | PathLike[str] | None = None,
    zone: tuple[int, int, int] | None = None,
) -> Calibration:
    """Give `energy_mev` or `pixel_urad`: a pattern shows only their ratio. `mask` is 0 where unusable."""
    site, has_site = load_site(site, calibrated=False), site is not None and site is not load_site()
    site = revised(site, sample=revised(site.sample, cif=cif, zone=zone))
    _check_inputs(
        patterns, [*darks, *hits, *([] if mask is None else [mask])], energy_mev, pixel_urad
    )
    found, lights, is_shadow = findings.from_pixels(patterns, darks, mask)
    guess_mev = energy_mev or sum(site.energy_range_mev) / 2
    seen = geometries(lights, found.maps.is_usable, is_shadow, site, guess_mev)
    best = int(
        np.argmax(
            [math.isfinite(each.px_per_g) + 0.5 * math.isfinite(each.centre.real) for each in seen]
        )
    )
    found.shown, found.peaks = lights[best], Rows(seen[best].peaks)
    found.sample = {"cif": str(site.sample.cif.resolve())} if site.sample.is_users_own else {}
    found.sample |= site.sample.model_dump(exclude={"cif"}, exclude_defaults=True)
    found.sample |= {"polycrystalline": True} if seen[best].has_rings else {}
    px_per_g = findings.add_place(found, seen, seen[best], site, is_shadow)
    if not (energy_mev or pixel_urad):
        found.missing.append(
            "the beam's energy or the angular scale (--energy-mev or --pixel-urad):"
            " one pattern cannot give both"
        )
    if found.missing:
        return found
    pixel = found.camera["pixel_urad"] = (
        pixel_urad or 1e6 * wavelength_angstrom(guess_mev) / px_per_g
    )
    found.energy_mev = energy_mev or float(energy_mev_of(pixel * px_per_g / 1e6))
    found.camera["hole_radius_urad"] *= pixel
    findings.add_blur(
        found, [each - found.camera["offset_counts"] for each in hits], site if has_site else None
    )
    findings.refine(found, site, patterns, is_scale_known=not energy_mev)
    found.camera = {
        k: float(f"{v:.7g}") if isinstance(v, float) else v for k, v in found.camera.items()
    }
    return found


def _check_inputs(
    patterns: Sequence[Array],
    others: list[Array],
    energy_mev: float | None,
    pixel_urad: float | None,
) -> None:
    if not len(patterns):
        raise InputError("a calibration needs at least one pattern")
    for frame in map(np.asarray, (*patterns, *others)):
        if frame.ndim != 2 or frame.shape != np.shape(patterns[0]) or min(frame.shape) < 32:
            raise InputError(
                f"frames must all be of one shape, and 32 pixels a side or more, not {frame.shape}"
            )
        if not np.isfinite(frame).all():
            raise InputError("a frame with pixels that are not finite numbers")
    if energy_mev is not None and pixel_urad is not None:
        raise InputError("give the energy or the angular scale, and the pattern gives the other")
    if not (energy_mev is None or 0.02 <= energy_mev <= 100) or not (
        pixel_urad is None or 0 < pixel_urad < 1e5
    ):
        raise InputError("the energy must be from 0.02 to 100 MeV, and the angular scale above 0")
