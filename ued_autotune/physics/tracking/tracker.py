"""Tracking a bunch from the cathode to the sample plane."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ued_autotune.core.beamline import Beamline
from ued_autotune.core.errors import InputError
from ued_autotune.core.units import LIGHT_M_PER_S, Array
from ued_autotune.physics.compiled import kernel
from ued_autotune.physics.tracking.bunch import (
    BIRTH,
    FEWEST_PARTICLES,
    MOST_PARTICLES,
    SHARE,
    UX,
    UZ,
    Bunch,
    X,
    Z,
)
from ued_autotune.physics.tracking.emission import emit
from ued_autotune.physics.tracking.fields import NODE_M
from ued_autotune.physics.tracking.lattice import Lattice, build_lattice, strengths
from ued_autotune.physics.tracking.push import half_drift, kick_and_drift, remove_lost
from ued_autotune.physics.tracking.rest_frame import SOURCE_M_PER_PC, centroid, present_charge
from ued_autotune.physics.tracking.space_charge_3d import MeshSolver
from ued_autotune.physics.tracking.space_charge_rz import RoundSolver

type Solver = Literal["rz", "3d"]
_DEFAULTS = {"rz": (2000, (24, 64)), "3d": (8000, (32, 32))}
_EMISSION_STEPS = 24
_STEP_GROWTH = 0.15
_STEP_PER_ENVELOPE, _SHORTEST_ENVELOPE_STEP_M = 0.4, 2.5e-3
_LATEST_ARRIVAL = 3.0  # in light's times of flight: a bunch that takes longer is trapped


@dataclass(frozen=True)
class Resolution:
    """Numerical settings; None takes the solver's default.

    `mesh` is the number of cells across and along the bunch. `step` scales every time step.
    """

    solver: Solver | None = None
    particles: int | None = None
    mesh: tuple[int, int] | None = None
    step: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.solver not in (None, *_DEFAULTS):
            raise InputError(f"unknown solver {self.solver!r}; use rz or 3d")
        if self.particles is not None and not 100 <= self.particles <= MOST_PARTICLES:
            raise InputError(f"particles must be from 100 to {MOST_PARTICLES:,}")
        if self.mesh is not None and not all(8 <= cells <= 256 for cells in self.mesh):
            raise InputError("the mesh must have 8 to 256 cells each way")
        if not 0.01 <= self.step <= 10:
            raise InputError("step must be from 0.01 to 10")


def check_controls(controls: Mapping[str, float]) -> None:
    """Refuse values that no machine can have."""
    for name, value in controls.items():
        if not math.isfinite(value):
            raise InputError(f"{name} = {value} is not a finite number")
    if controls["laser_sigma_um"] <= 0:
        raise InputError("laser_sigma_um must be above 0")
    if controls["charge_pc"] < 0:
        raise InputError("charge_pc cannot be negative")


class Tracker:
    """Tracks bunches through one beamline. The same controls always give the same particles."""

    def __init__(self, beamline: Beamline, resolution: Resolution | None = None) -> None:
        resolution = resolution or Resolution()
        if resolution.solver == "rz" and not beamline.is_round:
            raise InputError(
                "the rz solver needs a round beam, and this beamline has an elliptical or"
                " measured spot or a quadrupole; use 3d"
            )
        self.beamline = beamline
        self.solver = resolution.solver or (
            "rz" if beamline.is_round and beamline.is_aligned else "3d"
        )
        particles, mesh = _DEFAULTS[self.solver]
        self.particles, self.mesh = resolution.particles or particles, resolution.mesh or mesh
        self._step, self._seed = resolution.step, resolution.seed
        self._lattice = build_lattice(beamline)
        self._space_charge = (RoundSolver if self.solver == "rz" else MeshSolver)(self.mesh)

    def emit(self, controls: Mapping[str, float]) -> Bunch:
        check_controls(controls)
        return emit(self.beamline.laser, controls, self.particles, self._seed)

    def track(self, controls: Mapping[str, float], start: Bunch | None = None) -> Bunch:
        """The particles that reach the sample, from the laser or from `start`."""
        check_controls(controls)
        is_round = start is None and self.solver == "rz" and not self.beamline.apertures
        start = self.emit(controls) if start is None else start
        state = _as_state(start)
        count = state.shape[1]
        force, charge = np.zeros((6, count)), np.empty(count)
        drive = strengths(self.beamline, controls), math.radians(controls["gun_phase_deg"])
        # The pusher's clock: the step's end, its length, the first birth and the last.
        clock = np.array([state[BIRTH, 0], 0.0, state[BIRTH, 0], state[BIRTH, -1]])
        source_m = start.launched_pc * SOURCE_M_PER_PC
        lattice = tuple(self._lattice)  # numba takes a plain tuple faster than a named one
        while True:
            count, born, weight = _advance(
                state, count, force, charge, lattice, *drive, clock, self._step
            )
            if not weight:
                arrived = _at_sample(state[:, :count], clock[0], self.beamline.sample_z_m)
                return replace(arrived, launched_pc=start.launched_pc, is_round=is_round)
            if source_m and born > 2:
                self._space_charge(state, born, charge, source_m * weight, force)


def _as_state(bunch: Bunch) -> Array:
    place, momentum = (bunch.x_m, bunch.y_m, bunch.z_m), (bunch.ux, bunch.uy, bunch.uz)
    state = np.array([*place, *momentum, bunch.time_s * LIGHT_M_PER_S, bunch.share, bunch.label])
    return np.ascontiguousarray(state[:, np.argsort(state[BIRTH], kind="stable")])


def _at_sample(state: Array, now_m: float, sample_z_m: float) -> Bunch:
    """Carry the last snapshot along straight lines to the sample plane."""
    near = np.abs(state[Z] - sample_z_m) < 0.05 * sample_z_m
    x, y, z, ux, uy, uz, _, share, label = state[:, near & (state[UZ] > 0)]
    reach = (sample_z_m - z) / uz
    time_s = (now_m + reach * np.sqrt(1 + ux**2 + uy**2 + uz**2)) / LIGHT_M_PER_S
    place = x + reach * ux, y + reach * uy, np.full(len(x), sample_z_m)
    return Bunch(*place, ux, uy, uz, time_s, share, label.astype(int), 0.0)


@kernel
def _advance(
    state: Array,
    count: int,
    force: Array,
    charge: Array,
    parts: tuple,
    strengths: Array,
    phase_rad: float,
    clock: Array,
    scale: float,
) -> tuple[int, int, int]:
    """Go on from one space-charge kick to the next.

    Once emission has ended, steps come in threes, and the middle one carries the space charge
    of all three. Returns the particles left, how many are born, and the number of steps that
    the next kick stands for: 0 at the end of the run.
    """
    lattice = Lattice(*parts)
    now, step, first_birth, last_birth = clock[0], clock[1], clock[2], clock[3]
    emission_step = max(last_birth - first_birth, 1e-9) / math.ceil(_EMISSION_STEPS / scale)
    if step > 0:
        kick_and_drift(state, count, force, lattice, strengths, phase_rad, now, step)
        if now - step > last_birth - emission_step / 2:
            now += step
            half_drift(state, count, now, step)
            kick_and_drift(state, count, force, lattice, strengths, phase_rad, now, step)
        count = remove_lost(state, count, lattice, 3 * step)
    clock[0] = now
    if count < FEWEST_PARTICLES or now - last_birth > _LATEST_ARRIVAL * lattice.sample_z_m + 1:
        return count, 0, 0
    _, _, z, uz = centroid(state, count, state[SHARE])
    if z > lattice.sample_z_m - NODE_M:
        return count, 0, 0

    weight, step = 1, emission_step
    if now > last_birth - emission_step / 2:
        # Space charge peaks sharply in a tight waist.
        envelope = _STEP_PER_ENVELOPE * _envelope_length_m(state, count)
        longest = min(lattice.step_m[int(z / NODE_M)], max(envelope, _SHORTEST_ENVELOPE_STEP_M))
        # A bunch that starts at speed has no quick early motion to resolve.
        age = max(now - first_birth, z / 4, 1e-6)
        remaining = (lattice.sample_z_m - z) * math.sqrt(1 + uz * uz) / max(uz, 1e-9)
        weight, step = 3, min(scale * min(longest, _STEP_GROWTH * age), remaining) / 3
        now += step
        half_drift(state, count, now, step)
        kick_and_drift(state, count, force, lattice, strengths, phase_rad, now, step)
    now += step
    half_drift(state, count, now, step)
    clock[0], clock[1] = now, step
    return count, present_charge(state, count, now, step, charge), weight


@kernel
def _envelope_length_m(state: Array, count: int) -> float:
    """The path over which the bunch's width can change by as much as itself, on the shorter axis."""
    shortest = math.inf
    for axis in range(2):
        places, momenta, along = state[X + axis], state[UX + axis], state[UZ]
        x = xx = u = uu = uz = 0.0
        for i in range(count):
            x, xx, uz = x + places[i], xx + places[i] ** 2, uz + along[i]
            u, uu = u + momenta[i], uu + momenta[i] ** 2
        ratio = max(xx - x * x / count, 0.0) / max(uu - u * u / count, 1e-30)
        shortest = min(shortest, math.sqrt(ratio * (1 + (uz / count) ** 2)))
    return shortest
