"""Intensities of 10 nm of SrTiO3 for 1,000 beam states, against abTEM, on one core each.

    python -m venv peers && peers/bin/pip install abtem
    python benchmarks/bloch.py --peer-python peers/bin/python

abTEM runs at its cheapest setting that meets the reference's tolerance, and we at our cheapest
that is at least as accurate as its faster method. The states have ten energies, which lets its
multislice take a hundred tilts at once.
"""

import argparse
import csv
import json
import os
import subprocess
from pathlib import Path

import numpy as np
from common import ONE_THREAD, REFERENCE, need_reference, seconds, show
from threadpoolctl import threadpool_limits

from ued_autotune.core.imaging import Sample
from ued_autotune.physics.diffraction.bloch import G_MAX_PER_ANGSTROM, BlochSolver
from ued_autotune.physics.diffraction.intensity_table import IntensityTable

TOLERANCE, REFERENCE_STATE = 0.02, [1.0, 0.5, 3.0]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peer-python", required=True)
options = parser.parse_args()
need_reference()
threadpool_limits(1)
sample = Sample(cif=REFERENCE / "diffraction" / "SrTiO3.cif", absorption=False)
with (REFERENCE / "diffraction" / "bloch.csv").open() as file:
    rows = [
        row for row in csv.reader(file) if row[:6] == ["SrTiO3", "[001]", "3.0", "10", "1.0", "0.5"]
    ]
hkl, reference = (
    [[int(n) for n in row[6:9]] for row in rows],
    np.array([float(row[9]) for row in rows]),
)
tilts = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
states = np.c_[tilts, np.repeat(np.linspace(2.4, 3.4, 10), 100)]


def ours(g_max, wanted):
    """From the CIF to the last intensity, the table's solves included."""
    solver = BlochSolver(sample, g_max)
    columns = [solver.hkl.tolist().index(each) for each in hkl]
    return IntensityTable(solver, states.min(axis=0), states.max(axis=0), max(columns) + 1)(wanted)[
        :, columns
    ]


def residual(g_max):
    return np.abs(ours(g_max, np.array([REFERENCE_STATE]))[0] - reference).sum() / reference.sum()


job = {"cif": str(sample.cif), "hkl": hkl, "states": states.tolist(), "tolerance": TOLERANCE}
job |= {
    "reference": reference.tolist(),
    "reference_state": REFERENCE_STATE,
    "b_angstrom2": {"Sr": 0.62, "Ti": 0.44, "O": 0.72},
}
peer = [options.peer_python, str(Path(__file__).with_name("abtem_peer.py"))]
environment = os.environ | ONE_THREAD | {"NUMBA_NUM_THREADS": "1"}
answer = subprocess.run(
    peer, input=json.dumps(job), stdout=subprocess.PIPE, text=True, env=environment, check=True
)
theirs = json.loads(answer.stdout.splitlines()[-1])
to_match = min(theirs.values(), key=lambda found: found["seconds"])["residual"]
cheapest = next(g_max for g_max in (3.0, 3.5, 3.75, 4.0, 5.0) if residual(g_max) <= to_match)
results = {
    f"ours, beams to {g_max:g} 1/Å": (residual(g_max), seconds(lambda g=g_max: ours(g, states), 5))
    for g_max in (cheapest, G_MAX_PER_ANGSTROM)
}
for method, found in theirs.items():
    name = f"abTEM {method} at {found['setting']}, {found['timed']} timed"
    results[name] = found["residual"], found["seconds"]
ours_s = next(iter(results.values()))[1]
show(
    ["", "R", "s for 1,000", "over ours"],
    [[name, r, s, s / ours_s] for name, (r, s) in results.items()],
)
