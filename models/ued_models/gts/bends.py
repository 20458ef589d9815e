"""Smooth changes to the forward network's outputs: how a real machine departs from the simulation."""

from functools import cache

import numpy as np

from ued_autotune.core.units import Array
from ued_models.gts.head import DEFOCUS, LOGARITHMIC, OUTPUTS

_RELATIVE = slice(OUTPUTS.index(LOGARITHMIC[0]), OUTPUTS.index(LOGARITHMIC[-1]) + 1)
_WILDEST = 30.0  # a trial step of a fit can ask for anything
_DEFOCUS = slice(OUTPUTS.index(DEFOCUS[0]), len(OUTPUTS))


@cache
def term_pairs(controls: int) -> Array:
    """The factors of each term of a quadratic. Factor 0 is the number 1; factor n is control n − 1."""
    return np.array(np.triu_indices(controls + 1)).T


def terms(scaled: Array) -> Array:
    """(…, control) → (…, term)."""
    factors = np.concatenate([np.ones_like(scaled[..., :1]), scaled], axis=-1)
    first, second = term_pairs(scaled.shape[-1]).T
    return factors[..., first] * factors[..., second]


def bend(outputs: Array, changes: Array, log_defocus_gain: Array | float) -> None:
    """In place, along the first axis. Changes to positive outputs are relative."""
    outputs[: _RELATIVE.start] += changes[: _RELATIVE.start]
    outputs[_RELATIVE] *= np.exp(changes[_RELATIVE].clip(max=_WILDEST))
    outputs[_RELATIVE.stop : len(OUTPUTS)] += changes[_RELATIVE.stop :]
    outputs[_DEFOCUS] *= np.exp(log_defocus_gain)
