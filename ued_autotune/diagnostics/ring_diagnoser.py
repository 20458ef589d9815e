"""The beam from a polycrystalline film's rings: pointing, energy, and one combined width."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ued_autotune.core.beam import NO_BEAM, OUT_OF_RANGE, SATURATED, TOO_FAINT, WRONG_CRYSTAL, Beam
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array, energy_mev_of, wavelength_angstrom, wavelength_per_energy
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.diagnostics.reader import Reader
from ued_autotune.diagnostics.rings import RingFit, RingImage, fit_rings
from ued_autotune.physics.diffraction.crystal import rotation
from ued_autotune.physics.diffraction.powder import Powder
from ued_models.std.conversion import diffracted_per_pc

_LEAST_EXPLAINED, _LEAST_ROUND, _SCALE_MARGIN = 0.9, 0.1, 1.1


def ring_table(site: Site, energy_mev: float) -> tuple[Array, Array, Array]:
    """The indices, g and intensity of each ring that is bright enough to matter."""
    powder = Powder(site.sample)
    intensities = powder.intensities(energy_mev)[1:]
    kept = 1 + np.flatnonzero(intensities > 0.003 * intensities.max())
    return powder.hkl[kept], powder.g_per_angstrom[kept], intensities[kept - 1]


class RingDiagnoser(Reader):
    """A ring's width holds both the divergence and the energy spread, so each is given as a bound."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.card: dict[str, Any] = {"id": "rings"}
        _, self._g, self._intensities = ring_table(site, sum(site.energy_range_mev) / 2)
        self._px_per_angstrom = 1e6 / site.camera.pixel_urad

    def __call__(self, frame: Array, charge_pc: float | None = None) -> Beam:
        electrons, (lowest, highest) = self.electrons(frame), self.site.energy_range_mev
        light = electrons[self.counter.usable]
        if light.var() < 1.15 * self.counter.read_variance + 1.1 * max(light.mean(), 0):
            return Beam(NO_BEAM)
        image = RingImage(electrons, self.counter.usable)
        if image.roundness() < _LEAST_ROUND:
            return Beam(TOO_FAINT)
        low, high = self._px_per_angstrom * wavelength_angstrom(np.array([highest, lowest]))
        fit = fit_rings(
            image, self._g, self._intensities, low / _SCALE_MARGIN, high * _SCALE_MARGIN
        )
        if not (fit.explained > _LEAST_EXPLAINED and fit.values[4] > 0):
            return Beam(WRONG_CRYSTAL)
        rows, columns = np.nonzero(np.asarray(frame) >= self.site.camera.saturation_counts)
        on_rings = (
            np.hypot(columns - fit.values[0], rows - fit.values[1])
            > 0.8 * fit.values[2] * self._g[0]
        )
        if on_rings.sum() > 0.002 * light.size:
            return Beam(SATURATED)
        return self._beam(fit, charge_pc) if low <= fit.values[2] <= high else Beam(OUT_OF_RANGE)

    def _beam(self, fit: RingFit, charge_pc: float | None) -> Beam:
        camera, (_, _, scale, sigma, light), errors = (
            self.site.camera,
            fit.values.tolist(),
            fit.errors.tolist(),
        )
        x, y = (
            (fit.values[:2] - camera.axis_px) @ rotation(camera.rotation_deg) * camera.pixel_urad
        ).tolist()
        energy_mev = float(energy_mev_of(scale / self._px_per_angstrom))
        per_energy, whole_urad = wavelength_per_energy(energy_mev), sigma * camera.pixel_urad
        width_urad = math.sqrt(max(whole_urad**2 - camera.blur_urad**2, (0.1 * whole_urad) ** 2))
        width_err = errors[3] * camera.pixel_urad * whole_urad / width_urad
        full = self.charge_or_usual(charge_pc) * diffracted_per_pc(camera)
        values: dict[str, Any] = {
            "pointing_x_urad": (x, errors[0] * camera.pixel_urad),
            "pointing_y_urad": (y, errors[1] * camera.pixel_urad),
            f"{camera.width_name}_x_urad": (width_urad, width_err),
            f"{camera.width_name}_y_urad": (width_urad, width_err),
            "energy_mev": (energy_mev, energy_mev * errors[2] / scale / per_energy),
            "energy_spread_rel": (sigma / (scale * self._g[0]) / per_energy, 0.0),
            "signal_rel": (light / full, errors[4] / full),
        }
        named = {k: v[0] for k, v in values.items()} | {f"{k}_err": v[1] for k, v in values.items()}
        return Beam(
            **named,
            energy_spread_is_bound=True,
            divergence_is_bound=True,
            coarse_width_urad=whole_urad,
        )

    def average(self, frames: Iterable[Array], charge_pc: float | None = None) -> Beam:
        return pooled([self(frame, charge_pc) for frame in frames])
