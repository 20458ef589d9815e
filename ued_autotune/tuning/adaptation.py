"""Fitting the simulated beamline's model to many settings, and choosing the ones that teach most."""

from collections.abc import Sequence

import numpy as np

from ued_autotune.core.beam import SEEN
from ued_autotune.core.history import Visit
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.units import Array
from ued_autotune.tuning.least_squares import slopes_at
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.posterior import Belief, Evidence, Posterior, as_observed
from ued_models.gts.model import GtsModel

_FIRST_VISITS, _STARTS, _MOST_VISITS = 24, 6, 1000
_DRAWS, _CANDIDATES = 6000, 250
_DEFOCUS_URAD, _WIDEST_URAD, _FURTHEST_URAD = 50.0, 130.0, 350.0
_USUAL_ERRORS = np.array([8.0, 8.0, 0.025, 0.025, 3e-4, 0.5, 0.01])  # of 20 frames, as observed
_LOOSENESS = 2.0  # retraining is for machines that are further from the model than usual


class Adapter:
    """`machine` is the best so far. Without `calibration`, the knobs are known to be exact."""

    def __init__(self, gts: GtsModel, calibration: bool = True) -> None:
        self.model = MachineModel(gts, curved=True)
        rms = np.full(self.model.size, _LOOSENESS)
        rms[: len(gts.site.knobs)] = _LOOSENESS if calibration else 1e-3
        self.machine = np.zeros(self.model.size)
        self._posterior = Posterior(self.model, Belief(self.machine, np.diag(rms**2)))
        self._precision, self._rng = np.diag(rms**-2), np.random.default_rng(0)

    def fit(self, visits: Sequence[Visit]) -> None:
        """Several starts on a few visits find the valley's side. The best goes on with all."""
        shuffled = [visits[n] for n in self._rng.permutation(len(visits))]
        starts = np.tile(self.machine, (_STARTS, 1))
        knobs = len(self.model.gts.site.knobs)
        starts[1:, :knobs] = self._posterior.members[: _STARTS - 1, :knobs] / _LOOSENESS
        for count in (_FIRST_VISITS, _MOST_VISITS):
            self.machine = self._posterior.likeliest(
                Evidence(self.model, shuffled[:count]), starts, 30
            )[0]
            starts = self.machine[None]

    def useful_settings(self, home: Knobs, count: int, caution: float = 1.0) -> Array:
        """Random settings, at the present charge, whose frames should be readable."""
        gts, site = self.model.gts, self.model.gts.site
        settings = self._rng.uniform(gts.low, gts.high, (_DRAWS, len(gts.low)))
        for index, name in enumerate(site.knobs):
            if name not in site.tuned_knobs:
                settings[:, index] = home[name]
        if lens := gts.layout.focus and site.knob_for(gts.layout.focus):
            step = 1e-3 * site.knobs[lens].span * (np.array(list(site.knobs)) == lens)
            wanted = self._rng.normal(0, _DEFOCUS_URAD / caution, _DRAWS)
            here, beside = (
                self.model.predict(self.machine, settings + s)["defocus_x_urad"] for s in (0, step)
            )
            settings += step * ((wanted - here) / (beside - here))[:, None]
        beam, (lowest, highest) = self.model.predict(self.machine, settings), site.energy_range_mev
        strain = np.max(
            [
                beam["peak_width_urad"] / _WIDEST_URAD * caution,
                np.hypot(beam["pointing_x_urad"], beam["pointing_y_urad"])
                / _FURTHEST_URAD
                * caution,
                (1 - beam["transmission"]) / 0.1,
                1
                + 50
                * (np.maximum(lowest / beam["energy_mev"], beam["energy_mev"] / highest) - 0.98),
                100.0 * ((settings < gts.low) | (settings > gts.high)).any(axis=1),
            ],
            axis=0,
        )
        return settings[np.argsort(strain.clip(1), kind="stable")[:count]].clip(gts.low, gts.high)

    def lessons(self, home: Knobs, visits: Sequence[Visit], count: int) -> list[dict[str, float]]:
        """Each in turn is the setting that most narrows the machines still possible."""
        site, precision = self.model.gts.site, self._precision
        if visits:
            slopes = slopes_at(Evidence(self.model, visits).misfits, self.machine)[1]
            precision = precision + slopes @ slopes.T
        candidates = self.useful_settings(
            home, _CANDIDATES, 1.0 if len(visits) > len(SEEN) else 2.0
        )

        def observed(machines: Array) -> Array:
            return (as_observed(self.model.predict(machines, candidates)) / _USUAL_ERRORS).reshape(
                len(machines), -1
            )

        effects = slopes_at(observed, self.machine)[1].T.reshape(
            len(candidates), len(_USUAL_ERRORS), -1
        )
        covariance, chosen = np.linalg.inv(precision), []
        for _ in range(count):
            spreads = np.eye(len(_USUAL_ERRORS)) + effects @ covariance @ effects.transpose(0, 2, 1)
            best = int(np.linalg.slogdet(spreads)[1].argmax())
            reach = covariance @ effects[best].T
            covariance = covariance - reach @ np.linalg.solve(spreads[best], reach.T)
            pairs = zip(site.knobs.items(), candidates[best], strict=True)
            chosen.append(
                {k: float(np.clip(spec.rounded(v), *spec.limits)) for (k, spec), v in pairs}
            )
        return chosen


def misses(gts: GtsModel, visits: Sequence[Visit]) -> dict[str, float]:
    """Rms misses on these visits, and a `score` that weighs them by their errors: lower is better."""
    model = MachineModel(gts)
    evidence, ideal = Evidence(model, visits), np.zeros((1, model.size))
    off = (as_observed(model.predict(ideal, evidence.knobs))[0] - evidence.values) ** 2
    sigmas = evidence.misfits(ideal).reshape(len(visits), -1)[:, : len(SEEN)]
    return {
        "pointing_urad": float(np.sqrt(off[:, :2].mean())),
        "peak_width_rel": float(np.sqrt(off[:, 2:4].mean())),
        "energy_rel": float(np.sqrt(off[:, 4].mean())),
        "score": float(np.sqrt((sigmas**2).mean())),
    }
