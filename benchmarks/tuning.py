"""Tuning many simulated machines from frames, in virtual time, judged by the simulator's truth.

    python benchmarks/tuning.py usual --first-seed 82200 --seeds 100

Seeds below 82,200 were used in development.
"""

import argparse
import json
import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import show
from truth import judge

from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.core.goal import Goal
from ued_autotune.core.parallel import run_jobs
from ued_autotune.core.site import load_site, revised
from ued_autotune.machine.supervisor import Supervisor
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.tune import Tuning


def unseen_physics(site, rng):
    """Field shapes off by 3%, a shifted and tilted solenoid, and a 15% elliptical spot."""

    def reshaped(element, **more):
        plateaus = [
            revised(
                each,
                **{
                    k: v * (1 + 0.03 * rng.choice([-1, 1]))
                    for k, v in each
                    if k != "half_length_m" or more
                },
            )
            for each in element.plateaus
        ]
        return revised(element, plateaus=plateaus, **more)

    shift, tilt = rng.normal(0, 50, 2), rng.normal(0, 0.2, 2)
    solenoid = reshaped(
        site.beamline.solenoids[0],
        offset_x_um=shift[0],
        offset_y_um=shift[1],
        tilt_x_mrad=tilt[0],
        tilt_y_mrad=tilt[1],
    )
    laser = revised(site.beamline.laser, aspect=1.15, angle_deg=rng.uniform(0, 180))
    return revised(
        site,
        beamline=revised(
            site.beamline, gun=reshaped(site.beamline.gun), solenoids=[solenoid], laser=laser
        ),
    )


def machine_and_start(scenario, seed):
    site, rng = load_site(), np.random.default_rng([seed, 1])
    if scenario == "unseen":
        machine = SimulatedMachine(unseen_physics(site, rng), seed, error_scale=2.0)
    else:
        machine = SimulatedMachine(site, seed)
    start = machine.as_left_by_operator()
    if scenario == "anywhere":
        start |= {name: rng.uniform(*site.knobs[name].limits) for name in site.tuned_knobs}
    return machine, start


def tuned(hardware, folder, tell=None, goal=None):
    """One run, with `folder` for all that the site keeps."""
    site = revised(load_site(), data=Path(folder))
    station = Station(site, hardware, Supervisor("control", tell))
    return Tuning(station, goal or Goal.of(site)).execute(Path(folder), report=False)


def tune_one(scenario, verbose, seed):
    """A machine that has drifted was first tuned as usual, so that gives a result for each."""
    machine, start = machine_and_start(scenario, seed)
    hardware, results = InProcessHardware(machine, start, rate_hz=360), []

    def tell(line):
        if verbose:
            print(line, list(hardware.set.values()), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        for name in ("usual", scenario) if scenario == "drifted" else (scenario,):
            start, run = hardware.setpoints(), tuned(hardware, folder, tell).summary()
            facts = {k: run[k] for k in ("outcome", "settings", "frames")}
            results.append(
                {"scenario": name, "seed": seed} | facts | judge(machine, start, hardware.set)
            )
            hardware.clock.sleep(24 * 3600)
            machine.age_h = 24.0
    return results


def summary(results):
    settings = np.array([each["settings"] if each["tuned"] else np.inf for each in results])
    return {
        "scenario": results[0]["scenario"],
        "tuned": f"{np.isfinite(settings).sum()} of {len(results)}",
        "cannot be tuned": sum(math.isnan(each["best_urad"]) for each in results),
        "said reached, but not tuned": sum(
            k["outcome"] == "reached" and not k["tuned"] for k in results
        ),
        "median settings": float(np.median(settings)),
        **{f"within {limit}": int((settings <= limit).sum()) for limit in (15, 25, 30)},
        "wider than at the start": sum(
            each["after_urad"] > each["before_urad"] for each in results
        ),
        "median µrad": float(np.median([each["after_urad"] for each in results])),
        "median frames": float(np.median([each["frames"] for each in results])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["usual", "unseen", "anywhere", "drifted"])
    parser.add_argument("--first-seed", type=int, default=82_200)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    seeds, found = range(options.first_seed, options.first_seed + options.seeds), []
    for results in run_jobs(
        partial(tune_one, options.scenario, options.verbose), seeds, options.workers
    ):
        found.append(results)
        for each in results:
            rounded = {k: round(v, 4) if isinstance(v, float) else v for k, v in each.items()}
            print(json.dumps(rounded), flush=True)
    rows = [summary(results) for results in zip(*found, strict=True)]
    show(list(rows[0]), [row.values() for row in rows])
