"""abTEM's side of `bloch.py`. It runs in an environment of its own, and prints JSON."""

import json
import sys
import time

import abtem
import ase.io
import numpy as np
from abtem.bloch import BlochWaves, StructureFactor
from abtem.parametrizations import LobatoParametrization

abtem.config.set({"local_diagnostics.progress_bar": False, "fftw.threads": 1})
abtem.config.set({"dask.lazy": False})
job = json.load(sys.stdin)
cell, hkl, states = ase.io.read(job["cif"]), np.array(job["hkl"]), np.array(job["states"])
sigmas = {name: float(np.sqrt(b / (8 * np.pi**2))) for name, b in job["b_angstrom2"].items()}


def multislice(points, states):
    """One cell across; each energy's tilts go through as one ensemble."""
    atoms = cell * (1, 1, 26)
    atoms = atoms[atoms.positions[:, 2] < 99.0]
    atoms.cell[2, 2] = 100.0
    potential = abtem.Potential(
        atoms,
        gpts=points,
        slice_thickness=100 / 26,
        parametrization=LobatoParametrization(sigmas=sigmas),
    ).build(lazy=False)
    rows = []
    for energy_mev in dict.fromkeys(states[:, 2]):
        wave = abtem.PlaneWave(energy=energy_mev * 1e6, tilt=states[states[:, 2] == energy_mev, :2])
        exit_waves = wave.multislice(potential, lazy=False).array
        rows.append(np.abs(np.fft.fft2(exit_waves, norm="forward")[:, hkl[:, 0], hkl[:, 1]]) ** 2)
    return np.concatenate(rows)


def bloch_waves(g_max, states):
    factors = StructureFactor(cell, g_max=2 * g_max, thermal_sigma=sigmas).build(lazy=False)
    rows = []
    for x_mrad, y_mrad, energy_mev in states:
        waves = BlochWaves(factors, energy_mev * 1e6, sg_max=0.1, g_max=g_max)
        waves = waves.rotate("y", -x_mrad * 1e-3, "x", y_mrad * 1e-3)
        spots = waves.calculate_diffraction_patterns(100.0, lazy=False)
        found = dict(zip(map(tuple, spots.miller_indices), np.ravel(spots.array), strict=True))
        rows.append([found.get(tuple(each), 0.0) for each in hkl])
    return np.array(rows)


def cheapest(solve, settings, timed_states):
    """The first setting that meets the tolerance on the reference case, timed on the states."""
    for setting in settings:
        found = solve(setting, np.array([job["reference_state"]]))[0]
        residual = float(np.abs(found - job["reference"]).sum() / np.sum(job["reference"]))
        if residual <= job["tolerance"]:
            break
    start = time.perf_counter()
    solve(setting, timed_states)
    seconds = (time.perf_counter() - start) * len(states) / len(timed_states)
    return {
        "setting": setting,
        "residual": residual,
        "seconds": seconds,
        "timed": len(timed_states),
    }


results = {
    "multislice": cheapest(multislice, [32, 36, 40, 48, 56, 64, 80, 96], states),
    "Bloch waves": cheapest(bloch_waves, [3.0, 3.5, 4.0], states[::50]),
}
print(json.dumps(results))
