"""Between STD-ML's estimates, in pixels, and beam properties."""

import math

import numpy as np

from ued_autotune.core.beam import Beam
from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import (
    ELECTRONS_PER_PC,
    Array,
    energy_mev_of,
    mean_wavelength_excess,
    wavelength_angstrom,
    wavelength_per_energy,
)
from ued_autotune.physics.diffraction.renderer import GaussianBeam
from ued_models.std import shape
from ued_models.std.pattern import Pattern

_RESOLVED_SIGMAS, _BOUND_SIGMAS = 4.0, 2.0


def estimates_of(beam: GaussianBeam, pattern: Pattern, camera: Camera) -> Array:
    """What a perfect reading of this beam would give."""
    log_x, log_y = (
        math.log((divergence / camera.pixel_urad) ** 2 + pattern.blur_variance)
        for divergence in (beam.divergence_x_urad, beam.divergence_y_urad)
    )
    excess = mean_wavelength_excess(beam.energy_mev) * beam.energy_spread_rel**2
    return np.array(
        [
            beam.pointing_x_urad / camera.pixel_urad,
            beam.pointing_y_urad / camera.pixel_urad,
            math.log(wavelength_angstrom(beam.energy_mev) / pattern.reference_angstrom) + excess,
            (log_x - log_y) / 2,
            (wavelength_per_energy(beam.energy_mev) * beam.energy_spread_rel) ** 2,
            (log_x + log_y) / 2,
            math.log(beam.charge_pc * diffracted_per_pc(camera)),
        ]
    )


def beam_of(
    estimates: Array, errors: Array, pattern: Pattern, camera: Camera, charge_pc: float
) -> Beam:
    x, y, log_scale, ellipticity, scale_variance, size, log_signal = estimates.tolist()
    error, pixel = errors.tolist(), camera.pixel_urad
    wavelength = pattern.reference_angstrom * math.exp(log_scale)
    energy_mev = float(energy_mev_of(wavelength))
    per_energy = wavelength_per_energy(energy_mev)
    spread2, spread2_err = scale_variance / per_energy**2, error[shape.SCALE_VAR] / per_energy**2
    energy_mev *= 1 + mean_wavelength_excess(energy_mev) * max(spread2, 0.0) / per_energy
    is_bound = spread2 < _RESOLVED_SIGMAS * spread2_err
    spread = math.sqrt(max(spread2, 0.0) + _BOUND_SIGMAS * spread2_err * is_bound)
    log_error = math.hypot(error[shape.SIZE], error[shape.ELLIPTICITY])
    (across, across_err), (up, up_err) = (
        _without_blur(math.exp(size + sign * ellipticity), log_error, pattern) for sign in (1, -1)
    )
    signal = math.exp(log_signal) / (charge_pc * diffracted_per_pc(camera))
    widths = {"x_urad": across, "y_urad": up, "x_urad_err": across_err, "y_urad_err": up_err}
    return Beam(
        **{f"{camera.width_name}_{name}": value * pixel for name, value in widths.items()},  # type: ignore[arg-type]
        divergence_is_bound=not camera.blur_is_known,
        pointing_x_urad=x * pixel,
        pointing_y_urad=y * pixel,
        energy_mev=energy_mev,
        energy_spread_rel=spread,
        pointing_x_urad_err=error[shape.X] * pixel,
        pointing_y_urad_err=error[shape.Y] * pixel,
        energy_mev_err=energy_mev * error[shape.LOG_SCALE] / per_energy,
        energy_spread_rel_err=spread2_err / (2 * spread),
        energy_spread_is_bound=is_bound,
        signal_rel=signal,
        signal_rel_err=signal * error[shape.LOG_SIGNAL],
        coarse_width_urad=math.exp(size / 2) * pixel,
    )


def diffracted_per_pc(camera: Camera) -> float:
    return ELECTRONS_PER_PC * (1 - camera.background_fraction) * (1 - camera.tail_fraction)


def _without_blur(variance: float, log_error: float, pattern: Pattern) -> tuple[float, float]:
    """The beam's own rms and its error, which stays finite where the blur hides the beam."""
    own, error = max(variance - pattern.blur_variance, 0.0), variance * log_error
    return math.sqrt(own), error / (2 * math.sqrt(own + error / 4))
