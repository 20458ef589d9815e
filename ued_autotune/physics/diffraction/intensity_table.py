"""Bloch intensities as polynomials in tilt and energy, solved once and then read many times."""

import math

import numpy as np
from numpy.polynomial import chebyshev, hermite_e

from ued_autotune.core.errors import InputError
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_autotune.physics.diffraction.bloch import BlochSolver

_MOST_NODES = 65
_MOSAIC_REACH_SIGMA = 3.5


class IntensityTable:
    """The first `beams` beams, over a box of (tilt x, tilt y in mrad, energy in MeV).

    Each axis gains nodes until its last coefficients fall below `tolerance` of the diffracted
    intensity. `mosaic_mrad` averages over a Gaussian spread of the crystal's orientation.
    """

    def __init__(
        self,
        solver: BlochSolver,
        low: Array,
        high: Array,
        beams: int,
        mosaic_mrad: float = 0.0,
        tolerance: float = 2e-3,
    ) -> None:
        self._middle = (np.asarray(low) + high) / 2
        margin = _MOSAIC_REACH_SIGMA * mosaic_mrad
        self._half = (np.asarray(high) - low) / 2 + np.array([margin, margin, 0]) + 1e-9
        counts = [self._nodes_needed(solver, axis, beams, tolerance) for axis in range(3)]
        nodes = [chebyshev.chebpts1(count) for count in counts]
        grid = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, 3)
        table = solver.intensities(self._middle + self._half * grid)[:, :beams].reshape(*counts, -1)
        for axis, spread in enumerate((mosaic_mrad, mosaic_mrad, 0.0)):
            matrix = _to_coefficients(nodes[axis], spread / self._half[axis])
            table = np.moveaxis(np.tensordot(matrix, table, (1, axis)), 0, axis)
        self._coefficients = np.ascontiguousarray(table)

    def _nodes_needed(self, solver: BlochSolver, axis: int, beams: int, tolerance: float) -> int:
        count = 5
        while count <= _MOST_NODES:
            nodes = chebyshev.chebpts1(count)
            line = np.full((count, 3), 0.6)  # off the middle, where symmetry hides odd terms
            line[:, axis] = nodes
            values = solver.intensities(self._middle + self._half * line)[:, :beams]
            sizes = np.abs(_to_coefficients(nodes, 0.0) @ values).sum(axis=1)
            needed = np.flatnonzero(sizes > tolerance * values[:, 1:].sum(axis=1).mean())[-1] + 1
            if needed <= count - 2:
                return int(needed)
            count = 2 * count - 1
        raise InputError("intensities vary too fast with tilt: reduce the thickness or the mosaic")

    def __call__(self, states: Array) -> Array:
        return _evaluate(self._coefficients, (states - self._middle) / self._half)


def _to_coefficients(nodes: Array, spread: float) -> Array:
    """From values at the nodes to the Chebyshev series of their Gaussian average."""
    degree = len(nodes) - 1
    inverse = np.linalg.inv(chebyshev.chebvander(nodes, degree))
    if not spread:
        return inverse
    offsets, weights = hermite_e.hermegauss(max(degree, 8))
    moved = np.clip(nodes[:, None] + spread * offsets, -1, 1)
    averaged = weights @ chebyshev.chebvander(moved, degree) / weights.sum()
    return inverse @ averaged @ inverse


@kernel
def _evaluate(coefficients: Array, points: Array) -> Array:
    nx, ny, nz, beams = coefficients.shape
    result, basis = np.zeros((len(points), beams)), np.empty((3, max(nx, ny, nz, 2)))
    for n, point in enumerate(points):
        for axis in range(3):
            x = min(max(point[axis], -1.0), 1.0) if math.isfinite(point[axis]) else 0.0
            basis[axis, 0], basis[axis, 1] = 1.0, x
            for order in range(2, basis.shape[1]):
                basis[axis, order] = 2 * x * basis[axis, order - 1] - basis[axis, order - 2]
        for i in range(nx):
            for j in range(ny):
                for k in range(nz):
                    weight = basis[0, i] * basis[1, j] * basis[2, k]
                    for beam in range(beams):
                        result[n, beam] += weight * coefficients[i, j, k, beam]
    return np.maximum(result, 0.0)
