"""What the settings seen so far say about this machine, as an ensemble of fitted machines.

Each member is fitted to its own draw from the prior and its own noisy copy of the data
(randomised maximum likelihood), so the ensemble spreads as the posterior does.
"""

import math
from collections.abc import Sequence

import numpy as np

from ued_autotune.core.beam import MEASURED, Beam
from ued_autotune.core.history import Visit
from ued_autotune.core.units import Array
from ued_autotune.tuning.least_squares import minimise_squares
from ued_autotune.tuning.machine_model import MachineModel

OBSERVED = (*MEASURED, "signal_rel")
_FIRST_LOGARITHMIC = 2  # pointing is compared as it is, the rest as logarithms
_MEMBERS = 32
_TAIL_SIGMAS = 3.0
_STUCK_ABOVE_BEST = 14.0


def observation(beam: Beam) -> tuple[Array, Array]:
    """The beam as the fit sees it, with errors that leave room for the model. Infinite: unknown."""
    values, errors = np.zeros(len(OBSERVED)), np.full(len(OBSERVED), np.inf)
    if not beam.ok:
        if math.isfinite(beam.coarse_width_urad):
            values[2:4], errors[2:4] = math.log(beam.coarse_width_urad), 0.6
        return values, errors
    values[:] = [getattr(beam, name) for name in OBSERVED]
    errors[:] = [beam.error(name) for name in OBSERVED]
    positive = np.maximum(values[_FIRST_LOGARITHMIC:], 1e-6)
    values[_FIRST_LOGARITHMIC:], errors[_FIRST_LOGARITHMIC:] = (
        np.log(positive),
        errors[_FIRST_LOGARITHMIC:] / positive,
    )
    # The model is best where tuning ends: with a narrow beam, on the axis.
    wide = beam.divergence_urad / 100
    pointing = 0.7 + 0.01 * math.hypot(beam.pointing_x_urad, beam.pointing_y_urad) + 2 * wide
    divergence = 0.01 + 0.02 * wide
    spread = math.inf if beam.energy_spread_is_bound else 0.2
    room = [
        pointing,
        pointing,
        divergence,
        divergence,
        1e-4 + 1.5e-4 * wide,
        spread,
        0.003 + 0.015 * wide,
    ]
    return values, np.hypot(errors, room)


def as_observed(beam: dict[str, Array]) -> Array:
    """Predicted properties in the form of `observation`, along a last axis."""
    columns = [beam[name] for name in OBSERVED]
    columns[_FIRST_LOGARITHMIC:] = [
        np.log(column + 1e-9) for column in columns[_FIRST_LOGARITHMIC:]
    ]
    return np.stack(columns, axis=-1)


class Posterior:
    def __init__(self, model: MachineModel) -> None:
        self.model, self._rng = model, np.random.default_rng(0)
        self._anchors = self._balanced(model.size)
        self._noise = np.empty((_MEMBERS, 0, len(OBSERVED)))
        self.members = self._anchors.copy()

    def _balanced(self, *shape: int) -> Array:
        """Draws in opposite pairs, so that the ensemble's mean has no noise of its own."""
        half = self._rng.standard_normal((_MEMBERS // 2, *shape))
        return np.concatenate([half, -half])

    def narrowed(self, doubt: float) -> Array:
        """The members, drawn towards their mean. With no doubt, the mean machine alone."""
        mean = self.members.mean(axis=0, keepdims=True)
        return mean + doubt * (self.members - mean) if doubt else mean

    def update(self, visits: Sequence[Visit]) -> None:
        knobs = np.array([visit.setting for visit in visits])
        values, errors = np.array([observation(visit.beam) for visit in visits]).transpose(1, 0, 2)
        fresh = self._balanced(len(visits) - self._noise.shape[1], len(OBSERVED))
        self._noise = np.concatenate([self._noise, fresh], axis=1)

        def misfits(machines: Array, noise: Array | float) -> Array:
            sigmas = (as_observed(self.model.predict(machines, knobs)) - values) / errors + noise
            # Student's tails: one reading that the model cannot explain must not drag the rest.
            softened = (
                np.sign(sigmas) * _TAIL_SIGMAS * np.sqrt(np.log1p((sigmas / _TAIL_SIGMAS) ** 2))
            )
            return softened.reshape(*machines.shape[:-1], -1)

        def fitted(members: Array, starts: Array) -> Array:
            def residuals(trials: Array, rows: Array) -> Array:
                anchors, noise = (
                    self._anchors[members[rows], None],
                    self._noise[members[rows], None],
                )
                return np.concatenate([misfits(trials, noise), trials - anchors], axis=2)

            return minimise_squares(residuals, starts, steps=12, enough=0.3)[0]

        self.members = fitted(np.arange(_MEMBERS), self.members)
        # The valley has two sides. A member on one that the data rule out starts again on another's.
        count = len(self.model.gts.site.knobs)
        costs = (misfits(self.members, 0.0) ** 2).sum(axis=1)
        costs += ((self.members - self._anchors) ** 2).sum(axis=1) / 2 + (
            self.members[:, :count] ** 2
        ).sum(axis=1) / 2
        limit = (
            np.quantile(costs, 0.15) + _STUCK_ABOVE_BEST + 2 * math.sqrt(np.isfinite(errors).sum())
        )
        if (stuck := np.flatnonzero(costs > limit)).size:
            donors = self._rng.choice(np.argsort(costs)[: _MEMBERS // 6], len(stuck))
            self.members[stuck] = fitted(stuck, self.members[donors])
