"""Tuning many simulated machines from frames, in virtual time, judged by the simulator's truth.

    python benchmarks/tuning.py usual --first-seed 50000 --seeds 100

Seeds below 50,000 were used in development.
"""

import argparse
import json
import tempfile
import time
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
    machine, start = machine_and_start(scenario, seed)
    hardware, began = InProcessHardware(machine, start), time.perf_counter()

    def tell(line):
        if verbose:
            print(line, list(hardware.set.values()), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        run = tuned(hardware, folder, tell)
        if scenario == "drifted":
            hardware.clock.sleep(24 * 3600)
            machine.age_h, start = 24.0, hardware.setpoints()
            run = tuned(hardware, folder, tell)
    facts = {"seed": seed, "wall_s": time.perf_counter() - began}
    facts |= {name: run.summary()[name] for name in ("outcome", "settings", "frames")}
    return facts | judge(machine, start, hardware.set)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["usual", "unseen", "anywhere", "drifted"])
    parser.add_argument("--first-seed", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    seeds, results = range(options.first_seed, options.first_seed + options.seeds), []
    for result in run_jobs(
        partial(tune_one, options.scenario, options.verbose), seeds, options.workers
    ):
        results.append(result)
        print(
            json.dumps({k: round(v, 4) if isinstance(v, float) else v for k, v in result.items()}),
            flush=True,
        )
    settings = np.array([each["settings"] if each["tuned"] else np.inf for each in results])
    show(
        [
            "scenario",
            "tuned",
            "median settings",
            "within 15",
            "within 25",
            "worse than start",
            "median µrad",
            "median frames",
        ],
        [
            [
                options.scenario,
                f"{np.isfinite(settings).sum()} of {len(results)}",
                float(np.median(settings)),
                *(int((settings <= limit).sum()) for limit in (15, 25)),
                sum(each["after_urad"] > each["before_urad"] for each in results),
                *(
                    float(np.median([each[name] for each in results]))
                    for name in ("after_urad", "frames")
                ),
            ]
        ],
    )
