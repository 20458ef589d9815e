"""`diffract`: a beam in, a frame or a table of intensities out."""

import math
from typing import Any

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.site import SiteLike, load_site, revised
from ued_autotune.core.units import Array
from ued_autotune.physics.diffraction.bloch import BlochSolver
from ued_autotune.physics.diffraction.intensity_table import IntensityTable
from ued_autotune.physics.diffraction.powder import Powder
from ued_autotune.physics.diffraction.renderer import GaussianBeam, Rays, Renderer
from ued_autotune.physics.tracking.bunch import Bunch

_LARGEST_TILT_URAD = 1e5


def diffract(
    beam: GaussianBeam | Bunch | None = None, site: SiteLike = None, *, seed: int = 0, **sample: Any
) -> Array:
    """One frame of the site's camera. Further keywords change the site's sample."""
    site, beam = load_site(site), GaussianBeam() if beam is None else beam
    if isinstance(beam, GaussianBeam):
        _check(beam)
    renderer = Renderer(revised(site.sample, **sample), site.camera, seed)
    return renderer.frame(
        Rays.of(beam) if isinstance(beam, Bunch) else beam, np.random.default_rng(seed)
    )


def intensities(
    energy_mev: float = 3.0,
    tilt_mrad: tuple[float, float] = (0.0, 0.0),
    site: SiteLike = None,
    **sample: Any,
) -> dict[tuple[int, ...], float]:
    """Each beam's fraction of the incident electrons, by (h, k, l); for a powder, each ring's.

    `tilt_mrad` is the beam's direction. Further keywords change the site's sample.
    """
    _check(GaussianBeam(tilt_mrad[0] * 1e3, tilt_mrad[1] * 1e3, energy_mev=energy_mev))
    film = revised(load_site(site).sample, **sample)
    state = np.array([*np.subtract(tilt_mrad, film.tilt_mrad), energy_mev])
    source = Powder(film) if film.polycrystalline else BlochSolver(film)
    if isinstance(source, Powder):
        values = source.intensities(energy_mev)
    elif film.mosaic_mrad:
        values = IntensityTable(source, state, state, len(source.hkl), film.mosaic_mrad)(
            state[None]
        )[0]
    else:
        values = source.intensities(state[None])[0]
    return dict(zip(map(tuple, source.hkl.tolist()), values.tolist(), strict=True))


def _check(beam: GaussianBeam) -> None:
    for name, value in vars(beam).items():
        if not math.isfinite(value) or (value < 0 and not name.startswith("pointing")):
            raise InputError(f"{name} = {value:g} is not a possible value")
    if not 0.02 <= beam.energy_mev <= 100:
        raise InputError(f"energy_mev = {beam.energy_mev:g}: it must be from 0.02 to 100")
    if (
        max(map(abs, list(vars(beam).values())[:4])) > _LARGEST_TILT_URAD
        or beam.energy_spread_rel > 0.2
    ):
        raise InputError(
            "the beam's tilt and divergence must be under 100 mrad, and its spread under 0.2"
        )
