"""What both space-charge solvers share: the bunch's rest frame, and the way back from it."""

import math

from ued_autotune.core.units import ELECTRON_EV, EPSILON_0_F_PER_M, Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_autotune.physics.tracking.bunch import BIRTH, SHARE, UZ, X, Y, Z

# Q / (ε0 mc²) in metres, for 1 pC.
SOURCE_M_PER_PC = 1e-12 / EPSILON_0_F_PER_M / ELECTRON_EV
# Beyond this many bunch radii, the image in the cathode no longer matters.
IMAGE_RANGE = 12.0


@kernel
def present_charge(state: Array, count: int, end_m: float, step_m: float, charge: Array) -> int:
    """Fill `charge` with each particle's share, averaged over the step. Returns how many are born."""
    born = 0
    for i in range(count):
        alive = min(max((end_m - state[BIRTH, i]) / step_m, 0.0), 1.0)
        charge[i] = state[SHARE, i] * alive
        born += alive > 0
    return born


@kernel
def centroid(state: Array, count: int, charge: Array) -> tuple[float, float, float, float]:
    """Mean x, y, z and uz."""
    total = x = y = z = uz = 0.0
    for i in range(count):
        total += charge[i]
        x += charge[i] * state[X, i]
        y += charge[i] * state[Y, i]
        z += charge[i] * state[Z, i]
        uz += charge[i] * state[UZ, i]
    return x / total, y / total, z / total, uz / total


@inlined
def boost(force: Array, i: int, ex: float, ey: float, ez: float, uz: float) -> None:
    """Store a rest-frame field as the laboratory's, for a bunch of momentum `uz`."""
    gamma = math.sqrt(1 + uz * uz)
    force[0, i], force[1, i], force[2, i] = gamma * ex, gamma * ey, ez
    force[3, i], force[4, i] = -uz * ey, uz * ex
