"""A beamline as the arrays that the pusher reads.

Fields are forces on an electron over mc², in 1/m: e = qE/mc² and b = qcB/mc².
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ued_autotune.core.beamline import Beamline
from ued_autotune.core.units import ELECTRON_EV, LIGHT_M_PER_S, Array
from ued_autotune.physics.tracking.fields import NODE_M, gun_table, solenoid_table

_PER_TESLA = -LIGHT_M_PER_S / ELECTRON_EV
_NEGLIGIBLE = 1e-6  # of an element's peak field
_RF_STEP_RAD = 0.14
_STEPS_PER_MAGNET_EDGE = 4.5
_DRIFT_STEP_M = 0.05
_STEP_SLOPE = 0.25


class Lattice(NamedTuple):
    tables: Array  # element (the gun, then the solenoids), node, derivative
    reach_m: Array  # element: where its field starts and ends
    axes: Array  # element: x and y of its axis at z = 0, and their slopes
    quadrupoles: Array  # start, end, normal gradient, skew gradient
    apertures: Array  # z, x, y, radius
    step_m: Array  # node: the longest step from there
    wavenumber_per_m: float
    pipe_radius_m: float
    sample_z_m: float


def build_lattice(beamline: Beamline) -> Lattice:
    z_m = NODE_M * np.arange(math.ceil(beamline.sample_z_m / NODE_M) + 2)
    gun = gun_table(beamline.gun, z_m) / ELECTRON_EV
    magnets = [solenoid_table(each, z_m) * _PER_TESLA for each in beamline.solenoids]
    tables = np.array([gun, *magnets])
    reach_m = np.array([_reach_m(table[:, 0], z_m) for table in tables])
    axes = [[0.0] * 4]
    for each in beamline.solenoids:
        slope = np.array([each.tilt_x_mrad, each.tilt_y_mrad]) * 1e-3
        centre_m = np.array([each.offset_x_um, each.offset_y_um]) * 1e-6
        axes.append([*(centre_m - slope * each.z_m), *slope])
    quadrupoles = [
        [
            each.z_m - each.length_m / 2,
            each.z_m + each.length_m / 2,
            _PER_TESLA * each.gradient_t_per_m * math.cos(2 * math.radians(each.angle_deg)),
            _PER_TESLA * each.gradient_t_per_m * math.sin(2 * math.radians(each.angle_deg)),
        ]
        for each in beamline.quadrupoles
    ]
    apertures = [
        [each.z_m, each.offset_x_um * 1e-6, each.offset_y_um * 1e-6, each.radius_mm * 1e-3]
        for each in beamline.apertures
    ]
    wavenumber_per_m = 2 * math.pi * beamline.gun.frequency_mhz * 1e6 / LIGHT_M_PER_S
    return Lattice(
        tables,
        reach_m,
        np.array(axes),
        np.array(quadrupoles, float).reshape(-1, 4),
        np.array(apertures, float).reshape(-1, 4),
        _longest_steps_m(tables, z_m, wavenumber_per_m),
        wavenumber_per_m,
        beamline.pipe_radius_mm * 1e-3,
        beamline.sample_z_m,
    )


def strengths(beamline: Beamline, controls: Mapping[str, float]) -> Array:
    """The factor on each of the lattice's tables."""
    solenoids = [controls[each.control] for each in beamline.solenoids]
    return np.array([1.0 + controls["gun_amplitude_rel"], *solenoids])


def _reach_m(field: Array, z_m: Array) -> Array:
    inside = z_m[np.abs(field) >= _NEGLIGIBLE * np.abs(field).max()]
    return np.array([inside[0], inside[-1]])


def _longest_steps_m(tables: Array, z_m: Array, wavenumber_per_m: float) -> Array:
    """Steps that resolve the RF period and each field's edges, and lengthen smoothly between."""
    step_m = np.full(len(z_m), _DRIFT_STEP_M)
    for index, table in enumerate(tables):
        size, steepest = np.abs(table[:, :2]).max(axis=0)
        if size == 0:
            continue
        wanted_m = size / steepest / _STEPS_PER_MAGNET_EDGE
        if index == 0:
            wanted_m = min(_RF_STEP_RAD / wavenumber_per_m, wanted_m)
        strong = z_m[np.abs(table[:, 0]) > 0.01 * size]
        away_m = np.maximum(np.maximum(strong[0] - z_m, z_m - strong[-1]), 0)
        step_m = np.minimum(step_m, wanted_m + _STEP_SLOPE * away_m)
    return step_m
