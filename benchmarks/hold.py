"""Holding a tuned machine through eight hours of drift, in virtual time.

    python benchmarks/hold.py --seeds 3

Each machine's drift is sped up until, left alone, its divergence would at least double. To save
time the hold looks only once a minute, at 100 frames. One shot in twenty is pumped.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import show
from truth import best_divergence_urad
from tuning import machine_and_start, tuned

from ioc_sim.in_process import InProcessHardware
from ued_autotune.core.operation import Hold
from ued_autotune.core.parallel import run_jobs
from ued_autotune.core.site import load_site, revised
from ued_autotune.machine.supervisor import Supervisor
from ued_autotune.procedures.hold import Holding
from ued_autotune.procedures.station import Station


def truth_at(machine, age_h, knobs):
    now_h, machine.age_h = machine.age_h, age_h
    beam, machine.age_h = machine.truth(knobs), now_h
    return beam


def held(seed, hours=8.0):
    machine, start = machine_and_start("usual", seed)
    hardware, said = InProcessHardware(machine, start, rate_hz=360), []
    with tempfile.TemporaryDirectory() as folder:
        tuned(hardware, folder)
        first, knobs, drift_h = machine.truth(hardware.set), hardware.setpoints(), 1.0
        while (
            unheld := truth_at(machine, drift_h, knobs)
        ).divergence_urad < 2 * first.divergence_urad and drift_h < 100:
            drift_h += 1
        hardware.faults.drift, hardware.pumps_every = max(drift_h, hours) / hours, 20
        began_s, settings, write = hardware.clock.now_s(), [(0.0, knobs)], hardware.write
        hardware.write = lambda *each: (
            write(*each),
            settings.append((hardware.clock.now_s() - began_s, hardware.setpoints())),
        )
        site = revised(load_site(), data=Path(folder), hold=Hold(every_s=60, frames=100))
        holding = Holding(Station(site, hardware, Supervisor("control", said.append)))
        stop = holding.execute(hours * 3600)
    times_s = np.linspace(0, hours * 3600, int(50 * hours) + 1)
    ages_h = times_s / 3600 * hardware.faults.drift
    at = [
        next(knobs for since_s, knobs in reversed(settings) if since_s <= time_s)
        for time_s in times_s
    ]
    beams, bests = [truth_at(machine, *each) for each in zip(ages_h, at, strict=True)], []
    for machine.age_h, knobs in zip(ages_h[::50], at[::50], strict=True):
        bests.append(best_divergence_urad(machine, first.energy_mev, knobs))
    excess = np.array([beam.divergence_urad for beam in beams]) / np.interp(
        ages_h, ages_h[::50], bests
    )
    return {
        "seed": seed,
        "left alone, ×": unheld.divergence_urad / first.divergence_urad,
        "within 10% of best, % of time": 100 * float(np.mean(excess <= 1.1)),
        "median over best": float(np.median(excess)),
        "worst pointing, µrad": float(
            max(np.hypot(b.pointing_x_urad, b.pointing_y_urad) for b in beams)
        ),
        "least transmission": min(beam.transmission for beam in beams),
        "moves": holding.moves,
        "ended": stop.reason.partition(",")[0],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    rows = list(
        run_jobs(
            held, range(options.first_seed, options.first_seed + options.seeds), options.workers
        )
    )
    show(list(rows[0]), [row.values() for row in rows])
