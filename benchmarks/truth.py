"""Judging a setting by the simulator's truth. Only tests and benchmarks may do this."""

import math

import numpy as np
from scipy.optimize import minimize


def best_divergence_urad(machine, energy_mev, near):
    """The least divergence that this machine can give at this energy, with 98% transmission.

    The search runs on the tracker itself, from `near` and from the corner where the valley is
    deepest. Pointing is left free, which can only make the best better and the test stricter.
    """
    names = [
        name for name in machine.site.tuned_knobs if not name.startswith(("laser_x", "laser_y"))
    ]
    low, high = np.array([machine.site.knobs[name].limits for name in names]).T
    found, beams = [], {}

    def beam(point):
        if tuple(point) not in beams:
            each = machine.truth(
                near | dict(zip(names, low + point.clip(0, 20) / 20 * (high - low), strict=True))
            )
            beams[tuple(point)] = each
            if abs(each.energy_mev / energy_mev - 1) <= 0.002 and each.transmission >= 0.98:
                found.append(each.peak_width_urad)
        return beams[tuple(point)]

    def slack(point):
        each = beam(point)
        off = np.nan_to_num(each.energy_mev / energy_mev - 1) / 0.00195
        return [1 - off, 1 + off, 50 * (each.transmission - 0.981)]

    start = 20 * (np.array([near[name] for name in names]) - low) / (high - low)
    corner = np.where([name in ("laser_sigma_um", "gun_phase_deg") for name in names], 0.0, start)
    for point in (start, corner):
        minimize(
            lambda point: math.log(np.nan_to_num(beam(point).peak_width_urad, nan=1e4)),
            point,
            method="COBYQA",
            bounds=[(0, 20)] * len(names),
            constraints={"type": "ineq", "fun": slack},
            options={"maxfev": 60, "initial_tr_radius": 0.3, "final_tr_radius": 0.005},
        )
    return min(found, default=math.nan)


def is_tuned(before, after, best_urad):
    """The design's four conditions."""
    return bool(
        abs(after.energy_mev / before.energy_mev - 1) <= 0.002
        and math.hypot(after.pointing_x_urad, after.pointing_y_urad) < 10
        and after.transmission >= 0.98
        and after.peak_width_urad <= 1.1 * best_urad
    )


def judge(machine, start, end):
    """Whether the machine is *tuned*, with the numbers behind that."""
    before, after = machine.truth(start), machine.truth(end)
    best_urad = best_divergence_urad(machine, before.energy_mev, dict(end))
    return {
        "before_urad": before.peak_width_urad,
        "after_urad": after.peak_width_urad,
        "best_urad": best_urad,
        "pointing_urad": math.hypot(after.pointing_x_urad, after.pointing_y_urad),
        "energy_off_rel": abs(after.energy_mev / before.energy_mev - 1),
        "transmission": after.transmission,
        "tuned": is_tuned(before, after, best_urad),
    }
