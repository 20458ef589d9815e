"""`ued-autotune demo` over real Channel Access, timed and judged by the simulator's truth."""

import argparse
import json
import tempfile

import numpy as np
from common import command, show
from truth import judge

from ioc_sim.machine import SimulatedMachine
from ued_autotune.core.site import load_site

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=10)
parser.add_argument("--rate", type=float, default=120.0)
options = parser.parse_args()
rows = []
for seed in range(options.seeds):
    with tempfile.TemporaryDirectory() as folder:
        output, wall_s, _ = command(
            "demo", "--seed", seed, "--rate", options.rate, "--json", "--out", folder
        )
    run, machine = json.loads(output), SimulatedMachine(load_site(), seed)
    facts = judge(machine, machine.as_left_by_operator(), run["knobs"])
    rows.append(
        {"seed": seed, "outcome": run["outcome"], "settings": run["settings"], "wall_s": wall_s}
        | facts
    )
show(list(rows[0]), [row.values() for row in rows])
print(f"tuned: {sum(row['tuned'] for row in rows)} of {len(rows)}")
print(f"median: {np.median([row['after_urad'] for row in rows]):.1f} µrad")
print(f"--help: {command('--help')[1]:.2f} s")
