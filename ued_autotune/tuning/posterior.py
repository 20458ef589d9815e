"""What the settings seen so far say about this machine, as an ensemble of fitted machines.

Each member is fitted to its own draw from the prior and its own noisy copy of the data
(randomised maximum likelihood), so the ensemble spreads as the posterior does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.beam import SEEN, Beam
from ued_autotune.core.history import Visit
from ued_autotune.core.units import Array
from ued_autotune.tuning.least_squares import minimise_squares, slopes_at
from ued_autotune.tuning.machine_model import MachineModel

OBSERVED = (*SEEN, "signal_rel")
_FIRST_LOGARITHMIC = 2  # pointing is compared as it is, the rest as logarithms
_MEMBERS = 32
_TAIL_SIGMAS = 3.0
_STUCK_ABOVE_BEST = 14.0


class Belief(NamedTuple):
    """A Gaussian over a `MachineModel`'s parameters."""

    mean: Array
    covariance: Array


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
    wide = beam.peak_width_urad / 100
    pointing = 0.7 + 0.01 * math.hypot(beam.pointing_x_urad, beam.pointing_y_urad) + 2 * wide
    width = 0.01 + 0.02 * wide
    spread = math.inf if beam.energy_spread_is_bound else 0.2
    room = [pointing, pointing, width, width, energy_room_rel(beam), spread, 0.003 + 0.015 * wide]
    return values, np.hypot(errors, room)


def energy_room_rel(beam: Beam) -> float:
    """What pooling more frames does not take off the energy's error: wide peaks lean together."""
    wide = beam.peak_width_urad / 100
    return 1e-4 + 1.5e-4 * wide + 1.5e-3 * max(wide - 1.3, 0) ** 2


def as_observed(beam: dict[str, Array]) -> Array:
    """Predicted properties in the form of `observation`, along a last axis."""
    columns = [beam[name] for name in OBSERVED]
    columns[_FIRST_LOGARITHMIC:] = [
        np.log(column + 1e-9) for column in columns[_FIRST_LOGARITHMIC:]
    ]
    return np.stack(columns, axis=-1)


class Evidence:
    """Visits, ready to be compared with machines."""

    def __init__(self, model: MachineModel, visits: Sequence[Visit]) -> None:
        self._model, self.knobs = model, np.array([visit.setting for visit in visits])
        self.values, self.errors = np.array([observation(v.beam) for v in visits]).transpose(
            1, 0, 2
        )
        self.count = int(np.isfinite(self.errors).sum())

    def misfits(self, machines: Array, noise: Array | float = 0.0) -> Array:
        predicted = as_observed(self._model.predict(machines, self.knobs))
        sigmas = ((predicted - self.values) / self.errors + noise) / _TAIL_SIGMAS
        # Student's tails: one reading that the model cannot explain must not drag the rest.
        softened = np.copysign(_TAIL_SIGMAS * np.sqrt(np.log1p(sigmas**2)), sigmas)
        return softened.reshape(*machines.shape[:-1], -1)


class Posterior:
    """It starts from what is `remembered` of the machine, or else from the site's description.

    When the frames contradict the first it takes the second, and after that a much looser one.
    """

    def __init__(self, model: MachineModel, remembered: Belief | None = None) -> None:
        self.model, self._rng = model, np.random.default_rng(0)
        self._draws = self._balanced(model.size)
        self._noise = np.empty((_MEMBERS, 0, len(OBSERVED)))
        self._remembered = remembered
        self._priors = [remembered] if remembered else []
        self._priors += [
            Belief(0 * rms, np.diag(rms**2)) for rms in (np.ones(model.size), model.loose_rms)
        ]
        self._take_next_prior()

    @property
    def remembers(self) -> bool:
        return self._prior is self._remembered

    def _take_next_prior(self) -> None:
        self._prior = self._priors.pop(0)
        root = np.linalg.cholesky(self._prior.covariance)
        self._anchors, self._whiten = self._prior.mean + self._draws @ root.T, np.linalg.inv(root).T
        self.members = self._anchors.copy()

    def _balanced(self, *shape: int) -> Array:
        """Draws in opposite pairs, so that the ensemble's mean has no noise of its own."""
        half = self._rng.standard_normal((_MEMBERS // 2, *shape))
        return np.concatenate([half, -half])

    def narrowed(self, doubt: float) -> Array:
        """The members, drawn towards their mean. With no doubt, the mean machine alone."""
        mean = self.members.mean(axis=0, keepdims=True)
        return mean + doubt * (self.members - mean) if doubt else mean

    def _off_prior(self, machines: Array, centres: Array) -> Array:
        return (machines - centres) @ self._whiten

    def update(self, visits: Sequence[Visit]) -> None:
        evidence = Evidence(self.model, visits)
        fresh = self._balanced(len(visits) - self._noise.shape[1], len(OBSERVED))
        self._noise = np.concatenate([self._noise, fresh], axis=1)

        def fitted(members: Array, starts: Array) -> Array:
            def residuals(trials: Array, rows: Array) -> Array:
                misfits = evidence.misfits(trials, self._noise[members[rows], None])
                return np.concatenate(
                    [misfits, self._off_prior(trials, self._anchors[members[rows], None])], 2
                )

            return minimise_squares(residuals, starts, steps=12, enough=0.3)[0]

        self.members = fitted(np.arange(_MEMBERS), self.members)
        # The valley has two sides. A member on one that the data rule out starts again on another's.
        knobs = len(self.model.gts.site.knobs)
        costs = (evidence.misfits(self.members) ** 2).sum(axis=1)
        costs += (self._off_prior(self.members, self._anchors) ** 2).sum(axis=1) / 2
        costs += (self._off_prior(self.members, self._prior.mean)[:, :knobs] ** 2).sum(axis=1) / 2
        limit = np.quantile(costs, 0.15) + _STUCK_ABOVE_BEST + 2 * math.sqrt(evidence.count)
        if (stuck := np.flatnonzero(costs > limit)).size:
            donors = self._rng.choice(np.argsort(costs)[: _MEMBERS // 6], len(stuck))
            self.members[stuck] = fitted(stuck, self.members[donors])
        if self._priors:
            surprise = self.likeliest(evidence, self.members[np.argsort(costs)[:2]])[1]
            if surprise > evidence.count + 3 * math.sqrt(2 * evidence.count) + 4:
                self._take_next_prior()
                self.update(visits)

    def likeliest(self, evidence: Evidence, starts: Array, steps: int = 12) -> tuple[Array, float]:
        """The best machine that is reached from any of `starts`, and its χ²."""

        def residuals(trials: Array, _: Array) -> Array:
            return np.concatenate(
                [evidence.misfits(trials), self._off_prior(trials, self._prior.mean)], 2
            )

        ends, costs = minimise_squares(residuals, starts, steps, enough=0.1)
        return ends[costs.argmin()], float(costs.min())

    def belief(self, visits: Sequence[Visit]) -> Belief:
        """The ensemble is too small to span every parameter, so the fit's curvature fills in."""
        mean = self.members.mean(axis=0)
        slopes = slopes_at(Evidence(self.model, visits).misfits, mean)[1]
        local = np.linalg.inv(slopes @ slopes.T + self._whiten @ self._whiten.T)
        return Belief(mean, (local + local.T) / 2 + np.cov(self.members.T) / 2)
