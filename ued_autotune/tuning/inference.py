"""From a beam to knobs that give it, with errors that show what the beam leaves open."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ued_autotune.core.beam import MEASURED, OK, SEEN
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.units import Array
from ued_autotune.tuning.least_squares import minimise_squares, slopes_at
from ued_models.gts.model import GtsModel

UNREACHABLE = "unreachable"
_STARTS = 24
# How closely the knobs must give each of MEASURED: pointing in µrad, the rest as logarithms.
_TOLERANCES = np.array([1.5, 1.5, 0.01, 0.01, 1.5e-4, 0.03])
_SPREAD = MEASURED.index("energy_spread_rel")
_FITS_SIGMAS, _AS_GOOD = 3.0, 4.0


def infer_knobs(gts: GtsModel, beam: Mapping[str, float]) -> dict[str, float | str]:
    """`status`, each tuned knob with its `_err`, and nothing else.

    `beam` has any of the measured properties, and may have their `_err`, `energy_spread_is_bound`
    and `charge_pc`. The inverse network's answer and a spread of others are refined through the
    forward network. The errors are the rms distance to all the settings that fit as well.
    """
    site = gts.site
    # Where a frame shows peak widths, either they or the divergences may be what is wanted.
    names = SEEN if site.camera.r11 and "divergence_x_urad" not in beam else MEASURED
    given = np.array([beam.get(name, math.nan) for name in names])
    errors = np.array([beam.get(f"{name}_err", 0.0) for name in names])
    wanted, errors[2:] = np.r_[given[:2], np.log(given[2:])], errors[2:] / given[2:]
    tolerances = np.hypot(_TOLERANCES, errors)
    if gts.layout.is_round and np.isfinite(wanted[2:4]).all():
        # This beamline cannot make x and y differ: noise that does is no reason to give up.
        tolerances[2:4] = np.hypot(tolerances[2:4], min(abs(wanted[2] - wanted[3]) / 2, 0.03))
    charge_pc = beam.get(CHARGE, site.beamline.fixed_controls[CHARGE])
    guess = gts.invert(
        {
            name: np.array([value])
            for name, value in zip((*SEEN, CHARGE), (*given, charge_pc), strict=True)
        }
    )[0]
    free = np.isin(list(site.knobs), site.tuned_knobs)
    low, span = gts.low[free], (gts.high - gts.low)[free]

    def residuals(points: Array, _: Array) -> Array:
        knobs = np.broadcast_to(guess, (*points.shape[:-1], len(guess))).copy()
        knobs[..., free] = low + points / 20 * span
        made = gts.predict(knobs)
        columns = np.stack(
            [made[name] if k < 2 else np.log(made[name]) for k, name in enumerate(names)],
            axis=-1,
        )
        sigmas = np.nan_to_num((columns - wanted) / tolerances)
        if beam.get("energy_spread_is_bound"):
            sigmas[..., _SPREAD] = sigmas[..., _SPREAD].clip(0)
        lost = (0.995 - made["transmission"][..., None]).clip(0) / 0.01
        return np.concatenate([sigmas, lost], axis=-1)

    starts = 20 * np.vstack(
        [(guess[free] - low) / span, np.random.default_rng(0).random((_STARTS - 1, free.sum()))]
    )
    ends, costs = minimise_squares(residuals, starts, steps=30, bounds=(0, 20), enough=0.02)
    # Of the best fits, the one nearest to the middle of all good ones is the least likely to be far off.
    good = ends[costs < costs.min() + _AS_GOOD]
    best = ends[costs < costs.min() + 0.1]
    chosen = best[((best - good.mean(axis=0)) ** 2).sum(axis=1).argmin()]
    spread = np.sqrt(((good - chosen) ** 2).mean(axis=0) + _local_variance(residuals, chosen))
    fits = np.abs(residuals(chosen[None], starts)).max() < _FITS_SIGMAS
    answer: dict[str, float | str] = {"status": OK if fits else UNREACHABLE}
    answer |= dict(zip(site.tuned_knobs, (low + chosen / 20 * span).tolist(), strict=True))
    return answer | {
        f"{name}_err": err
        for name, err in zip(site.tuned_knobs, (spread / 20 * span).tolist(), strict=True)
    }


def _local_variance(residuals: Callable[[Array, Array], Array], point: Array) -> Array:
    """What the tolerances allow about one solution. Flat directions are left to the other starts."""
    slopes = slopes_at(lambda points: residuals(points, point), point)[1]
    return np.diag(np.linalg.inv(slopes @ slopes.T + np.eye(len(point))))
