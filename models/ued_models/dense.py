"""Running a trained perceptron without torch, which takes seconds to load and 20 µs a layer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel

_ROWS_IN_CACHE = 512


class Packed(NamedTuple):
    """A perceptron for `run_packed`: each layer's matrix and then its bias, end to end."""

    values: Array
    widths: Array


class Dense:
    """The `layers.perceptron` that was saved under `name`. It maps rows to rows."""

    def __init__(self, weights: Mapping[str, Array], name: str, dtype: Any = np.float32) -> None:
        self._dtype, self._layers = dtype, list[tuple[Array, Array]]()
        while (key := f"{name}.{2 * len(self._layers)}") + ".weight" in weights:
            matrix, bias = weights[f"{key}.weight"], weights[f"{key}.bias"]
            self._layers.append((np.ascontiguousarray(matrix.T, dtype), bias.astype(dtype)))
        if not self._layers:
            raise InputError(f"the model has no network called {name}")
        widths = [len(self._layers[0][0]), *(len(bias) for _, bias in self._layers)]
        values = np.concatenate([each.ravel() for layer in self._layers for each in layer])
        self.packed = Packed(values, np.array(widths))

    def __call__(self, rows: Array) -> Array:
        if len(rows) > _ROWS_IN_CACHE:
            starts = range(0, len(rows), _ROWS_IN_CACHE)
            return np.concatenate([self(rows[n : n + _ROWS_IN_CACHE]) for n in starts])
        rows = rows.astype(self._dtype, copy=False)
        for matrix, bias in self._layers[:-1]:
            rows = rows @ matrix
            _activate(rows, bias)
        matrix, bias = self._layers[-1]
        return rows @ matrix + bias


@kernel
def run_packed(network: Packed, rows: Array) -> Array:
    """For a few rows, from within another kernel."""
    values, widths = network
    for layer in range(1, len(widths)):
        inputs, outputs = widths[layer - 1], widths[layer]
        sums = np.zeros((len(rows), outputs), np.float32)
        for i in range(inputs):
            weights = values[i * outputs :]
            for row in range(len(rows)):
                into, factor = sums[row], rows[row, i]
                for j in range(outputs):
                    into[j] += factor * weights[j]
        bias, values, rows = (
            values[inputs * outputs :][:outputs],
            values[(inputs + 1) * outputs :],
            sums,
        )
        if layer < len(widths) - 1:
            _activate(sums, bias)
    for row in range(len(rows)):
        for j in range(len(bias)):
            rows[row, j] += bias[j]
    return rows


@kernel
def _activate(rows: Array, bias: Array) -> None:
    """SiLU, with an exponential that vectorises and has no seams for a finite difference to find."""
    f = rows.dtype.type
    for i in range(len(rows)):
        for j in range(len(bias)):
            rows[i, j] += bias[j]
    flat = rows.reshape(-1)
    for n in range(len(flat)):
        t = min(max(flat[n], f(-16)), f(16)) * f(-1 / 32)
        e = f(1 / 24) + t * (f(1 / 120) + t * f(1 / 720))
        e = f(1) + t * (f(1) + t * (f(1 / 2) + t * (f(1 / 6) + t * e)))
        for _ in range(5):
            e *= e
        flat[n] /= f(1) + e
