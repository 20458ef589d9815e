"""Constants, and the array type used throughout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

LIGHT_M_PER_S = 299_792_458.0
ELECTRON_EV = 510_998.95
ELECTRONS_PER_PC = 1e-12 / 1.602176634e-19
EPSILON_0_F_PER_M = 8.8541878128e-12
_REST_MEV = ELECTRON_EV * 1e-6
_HC_MEV_ANGSTROM = 1.239841984e-2


def wavelength_angstrom(energy_mev: Any) -> Any:
    """De Broglie wavelength of an electron with this kinetic energy."""
    return _HC_MEV_ANGSTROM / np.sqrt(energy_mev * (energy_mev + 2 * _REST_MEV))


def energy_mev_of(wavelength: Any) -> Any:
    """The inverse of `wavelength_angstrom`."""
    return np.hypot(_HC_MEV_ANGSTROM / wavelength, _REST_MEV) - _REST_MEV


def wavelength_per_energy(energy_mev: Any) -> Any:
    """−d ln λ / d ln E: the relative change of wavelength per relative change of energy."""
    return (energy_mev + _REST_MEV) / (energy_mev + 2 * _REST_MEV)


def mean_wavelength_excess(energy_mev: Any) -> Any:
    """By how much the mean wavelength exceeds that of the mean energy, per squared energy spread."""
    return (
        3 * wavelength_per_energy(energy_mev) ** 2 - energy_mev / (energy_mev + 2 * _REST_MEV)
    ) / 2


def lorentz_factor(energy_mev: Any) -> Any:
    return 1 + energy_mev / _REST_MEV
