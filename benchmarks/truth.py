"""Judging a setting by the simulator's truth. Only tests and benchmarks may do this."""

import math

import numpy as np
from scipy.optimize import lsq_linear, minimize

from ued_autotune.core.beamline import STEERING

_POINTING_URAD = 10.0


def best_divergence_urad(machine, energy_mev, near):
    """The least peak width that this machine can give under the other conditions of *tuned*.

    The search runs on the tracker itself, from `near` and from the corner where the valley is
    deepest. Where that needs the 3D solver, the round one finds the setting, and the 3D one its focus.
    """
    corner = near | {
        name: machine.site.knobs[name].limits[0]
        for name, control in machine.site.driven.items()
        if control in ("laser_sigma_um", "gun_phase_deg")
    }
    quick = machine.made_round() if machine.is_slow else machine
    found = _searched(quick, energy_mev, near, 50, 0.3) + _searched(
        quick, energy_mev, corner, 80, 1.5
    )
    width, knobs = min(found, key=lambda each: each[0], default=(math.nan, None))
    return _at_focus(machine, knobs) if machine.is_slow and found else width


def _at_focus(machine, knobs):
    """The least width along the last solenoid, as far as the laser can still steer the beam.

    It may lose a little charge, which is only stricter.
    """
    lens = machine.site.knob_for(machine.site.beamline.solenoids[-1].control)

    def width(value):
        return machine.truth(knobs | {lens: value}).peak_width_urad

    values = knobs[lens] + 0.005 * machine.site.knobs[lens].span * np.array([-1, 0, 1])
    widths = [width(value) for value in values]
    curvature, slope, _ = np.polyfit(values - values[1], np.square(widths), 2)
    focus = values[1] - slope / (2 * curvature)
    for share in (1, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05):
        value = values[1] + share * (focus - values[1])
        if _pointing_to_spare_urad(machine, knobs | {lens: value}) >= 0:
            return min(widths[1], width(value))
    return widths[1]


def _searched(machine, energy_mev, start, runs, radius):
    """Each width that was seen at an allowed setting, with that setting."""
    site, found, beams = machine.site, [], {}
    names = [name for name in site.tuned_knobs if site.driven[name] not in STEERING]
    low, high = np.array([site.knobs[name].limits for name in names]).T

    def beam(point):
        if tuple(point) not in beams:
            knobs = start | dict(
                zip(names, low + point.clip(0, 20) / 20 * (high - low), strict=True)
            )
            each = machine.truth(knobs)
            beams[tuple(point)] = each, _pointing_to_spare_urad(machine, knobs)
            is_allowed = (
                abs(each.energy_mev / energy_mev - 1) <= 0.002 and each.transmission >= 0.98
            )
            if is_allowed and beams[tuple(point)][1] >= 0:
                found.append((each.peak_width_urad, knobs))
        return beams[tuple(point)]

    def slack(point):
        each, steering = beam(point)
        off = np.nan_to_num(each.energy_mev / energy_mev - 1) / 0.00195
        return [1 - off, 1 + off, 50 * (each.transmission - 0.981), 0.03 * steering]

    first = 20 * (np.array([start[name] for name in names]) - low) / (high - low)
    beam(first)
    minimize(
        lambda point: math.log(np.nan_to_num(beam(point)[0].peak_width_urad, nan=1e4)),
        first,
        method="COBYQA",
        bounds=[(0, 20)] * len(names),
        constraints={"type": "ineq", "fun": slack},
        options={"maxfev": runs, "initial_tr_radius": radius, "final_tr_radius": 0.005},
    )
    return found


def _pointing_to_spare_urad(machine, knobs):
    """How far inside its tolerance the laser can bring the pointing. Travel that is left counts too."""
    if machine.site.beamline.is_aligned:
        return _POINTING_URAD
    quick, steerers = (
        machine.made_round(200),
        [machine.site.knob_for(control) for control in STEERING],
    )
    reach = np.array([machine.site.knobs[name].limits[1] for name in steerers])
    beams = [
        quick.truth(knobs | dict(zip(steerers, at * reach, strict=True))) for at in np.eye(3)[:, 1:]
    ]
    pointings = np.nan_to_num([(beam.pointing_x_urad, beam.pointing_y_urad) for beam in beams])
    slopes = (pointings[1:] - pointings[0]).T
    best = lsq_linear(slopes, -pointings[0], (-1, 1), "bvls")
    travel_left_urad = (1 - np.abs(best.x).max()) * np.hypot(*slopes[:, 0])
    return _POINTING_URAD - np.hypot(*best.fun) + travel_left_urad


def is_tuned(before, after, best_urad):
    """The design's four conditions."""
    return bool(
        abs(after.energy_mev / before.energy_mev - 1) <= 0.002
        and math.hypot(after.pointing_x_urad, after.pointing_y_urad) < _POINTING_URAD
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
