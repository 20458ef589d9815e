"""Kernels that move particles: external fields, the Boris kick, drifts and losses.

A step is drift, kick, drift, with times as lengths (c t). A particle born inside a step takes
part for the rest of it. `force` has the rows ex, ey, ez, bx, by, bz in the lattice's units.
"""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_autotune.physics.tracking.bunch import BIRTH, UX, UY, UZ, X, Y, Z
from ued_autotune.physics.tracking.fields import NODE_M
from ued_autotune.physics.tracking.lattice import Lattice


@inlined
def _on_axis(table: Array, z_m: float) -> tuple[float, float, float, float]:
    node = np.uint32(min(max(z_m * (1 / NODE_M) + 0.5, 0.0), len(table) - 1.0))
    h = min(z_m - node * NODE_M, NODE_M)
    f0, f1, f2, f3 = table[node, 0], table[node, 1], table[node, 2], table[node, 3]
    return f0 + h * (f1 + 0.5 * h * f2), f1 + h * (f2 + 0.5 * h * f3), f2 + h * f3, f3


@kernel
def _add_gun(
    state: Array, count: int, force: Array, table: Array, k: float, sine: float, cosine: float
) -> None:
    x, y, z = state[X], state[Y], state[Z]
    ex, ey, ez, bx, by = force[0], force[1], force[2], force[3], force[4]
    for i in range(count):
        f0, f1, f2, f3 = _on_axis(table, z[i])
        r2 = x[i] * x[i] + y[i] * y[i]
        curvature = r2 * (f2 + k * k * f0)
        radial = sine * (r2 * (f3 + k * k * f1) / 16 - f1 / 2)
        around = cosine * k * (f0 / 2 - curvature / 16)
        ex[i] += radial * x[i]
        ey[i] += radial * y[i]
        ez[i] += sine * (f0 - curvature / 4)
        bx[i] -= around * y[i]
        by[i] += around * x[i]


@kernel
def _add_solenoid(
    state: Array, count: int, force: Array, table: Array, axis: Array, strength: float
) -> None:
    x0, y0, x_slope, y_slope = axis[0], axis[1], axis[2], axis[3]
    xs, ys, zs = state[X], state[Y], state[Z]
    bx, by, bz = force[3], force[4], force[5]
    for i in range(count):
        x, y = xs[i] - x0 - x_slope * zs[i], ys[i] - y0 - y_slope * zs[i]
        f0, f1, f2, f3 = _on_axis(table, zs[i] + x_slope * x + y_slope * y)
        r2 = x * x + y * y
        radial = strength * (r2 * f3 / 16 - f1 / 2)
        along = strength * (f0 - r2 * f2 / 4)
        bx[i] += radial * x + x_slope * along
        by[i] += radial * y + y_slope * along
        bz[i] += along - radial * (x_slope * x + y_slope * y)


@kernel
def _add_quadrupole(state: Array, count: int, force: Array, magnet: Array, step_m: float) -> None:
    start, end, normal, skew = magnet[0], magnet[1], magnet[2], magnet[3]
    for i in range(count):
        # The part of the step that lies inside, so that hard edges need no step of their own.
        half = 0.5 * step_m * abs(state[UZ, i]) / math.sqrt(1 + state[UZ, i] ** 2) + 1e-12
        inside = max(min(end, state[Z, i] + half) - max(start, state[Z, i] - half), 0) / (2 * half)
        force[3, i] += inside * (normal * state[Y, i] - skew * state[X, i])
        force[4, i] += inside * (normal * state[X, i] + skew * state[Y, i])


@kernel
def _kick(state: Array, count: int, force: Array, end_m: float, step_m: float) -> None:
    uxs, uys, uzs, birth = state[UX], state[UY], state[UZ], state[BIRTH]
    for i in range(count):
        half = 0.5 * min(max(end_m - birth[i], 0.0), step_m)
        ex, ey, ez = half * force[0, i], half * force[1, i], half * force[2, i]
        ux, uy, uz = uxs[i] + ex, uys[i] + ey, uzs[i] + ez
        turn = half / math.sqrt(1 + ux * ux + uy * uy + uz * uz)
        # tan(θ/2) in the place of θ/2 turns the momentum by the exact angle.
        turn *= 1 + turn * turn * (force[3, i] ** 2 + force[4, i] ** 2 + force[5, i] ** 2) / 3
        tx, ty, tz = turn * force[3, i], turn * force[4, i], turn * force[5, i]
        t2 = tx * tx + ty * ty + tz * tz
        vx, vy, vz = ux + uy * tz - uz * ty, uy + uz * tx - ux * tz, uz + ux * ty - uy * tx
        scale = 2 / (1 + t2)
        uxs[i] = ux + scale * (vy * tz - vz * ty) + ex
        uys[i] = uy + scale * (vz * tx - vx * tz) + ey
        uzs[i] = uz + scale * (vx * ty - vy * tx) + ez


@kernel
def half_drift(state: Array, count: int, end_m: float, step_m: float) -> None:
    x, y, z, birth = state[X], state[Y], state[Z], state[BIRTH]
    ux, uy, uz = state[UX], state[UY], state[UZ]
    for i in range(count):
        half = 0.5 * min(max(end_m - birth[i], 0.0), step_m)
        half /= math.sqrt(1 + ux[i] * ux[i] + uy[i] * uy[i] + uz[i] * uz[i])
        x[i] += half * ux[i]
        y[i] += half * uy[i]
        z[i] += half * uz[i]


@kernel
def kick_and_drift(
    state: Array,
    count: int,
    force: Array,
    lattice: Lattice,
    strengths: Array,
    phase_rad: float,
    end_m: float,
    step_m: float,
) -> None:
    """The rest of the step that ends at `end_m`: `force` plus the lattice's, then half a drift."""
    low, high = extent(state[Z], count)
    for element in range(len(strengths)):
        if high < lattice.reach_m[element, 0] or low > lattice.reach_m[element, 1]:
            continue
        table, strength = lattice.tables[element], strengths[element]
        if element == 0:
            k = lattice.wavenumber_per_m
            angle = k * (end_m - step_m / 2) + phase_rad
            sine, cosine = strength * math.sin(angle), strength * math.cos(angle)
            _add_gun(state, count, force, table, k, sine, cosine)
        else:
            _add_solenoid(state, count, force, table, lattice.axes[element], strength)
    for magnet in lattice.quadrupoles:
        if high + step_m > magnet[0] and low - step_m < magnet[1]:
            _add_quadrupole(state, count, force, magnet, step_m)
    _kick(state, count, force, end_m, step_m)
    half_drift(state, count, end_m, step_m)
    for row in force:
        row[:count] = 0.0


@kernel
def extent(values: Array, count: int) -> tuple[float, float]:
    low = high = values[0]
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@kernel
def remove_lost(state: Array, count: int, lattice: Lattice, step_m: float) -> int:
    """Close up the particles that have not hit the cathode, the pipe or an aperture."""
    x, y, z = state[X], state[Y], state[Z]
    for aperture in lattice.apertures:
        for i in range(count):
            past = z[i] - aperture[0]
            if 0 <= past < step_m:
                across = x[i] - past * state[UX, i] / state[UZ, i] - aperture[1]
                up = y[i] - past * state[UY, i] / state[UZ, i] - aperture[2]
                if across * across + up * up > aperture[3] ** 2:
                    z[i] = -1.0
    pipe2, kept = lattice.pipe_radius_m**2, 0
    for i in range(count):
        kept += (z[i] >= 0) & (x[i] * x[i] + y[i] * y[i] < pipe2)
    if kept < count:
        kept = 0
        for i in range(count):
            if z[i] >= 0 and x[i] * x[i] + y[i] * y[i] < pipe2:
                for row in range(len(state)):
                    state[row, kept] = state[row, i]
                kept += 1
    return kept
