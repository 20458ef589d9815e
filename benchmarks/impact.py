"""The tracker against IMPACT-T: accuracy on new random cases, and speed side by side.

micromamba create -y -p impact -c conda-forge 'impact-t=*=*nompi*'
python benchmarks/impact.py accuracy --exe impact/bin/ImpactTexe
python benchmarks/impact.py speed --exe impact/bin/ImpactTexe
"""

import argparse
import csv
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import ONE_THREAD, REFERENCE, need_reference, seconds, show
from threadpoolctl import threadpool_limits
from tolerances import TOLERANCES, misses

from ued_autotune.core.parallel import run_jobs
from ued_autotune.core.site import load_site
from ued_autotune.physics.tracking.tracker import Resolution, Tracker

SECOND_SITE = """
[beamline]
sample_z_m = 1.0
[beamline.gun]
frequency_mhz = 2998
peak_field_mv_per_m = 85
field_map = "gun.dat"
[beamline.laser]
duration_fwhm_fs = 400
mean_transverse_energy_ev = 0.3
[[beamline.solenoids]]
z_m = 0
peak_field_t = 1.05
field_map = "solenoid.dat"
"""


def second_shapes(z_m):
    """A gun with a longer first cell, and a bell-shaped solenoid: neither is like the default's."""
    gun = (
        np.cos(np.pi * z_m / 0.056)
        * (1 - np.tanh((z_m - 0.082) / 0.009))
        * (1 + np.tanh((z_m + 0.082) / 0.009))
    )
    return gun / np.abs(gun).max(), np.exp(-(((z_m - 0.23) / 0.075) ** 4))


def second_site(folder):
    z_m = np.linspace(0, 0.45, 901)
    for name, shape in zip(("gun", "solenoid"), second_shapes(z_m), strict=True):
        np.savetxt(folder / f"{name}.dat", np.c_[z_m * 1e3, shape], "%.6g", header="z (mm)  field")
    (folder / "site.toml").write_text(SECOND_SITE)
    return load_site(folder / "site.toml")


def run_impact_t(exe, resolution, case):
    """The reference's own driver, with its constants changed for the second beamline."""
    sys.path.insert(0, str(REFERENCE / "tracking"))
    sys.modules.pop("run_impact", None)
    import run_impact as driver

    is_second, knobs = case
    if is_second:
        driver.RF_HZ, driver.GUN_V_PER_M, driver.SOLENOID_T = 2998e6, 85e6, 1.05
        driver.SAMPLE_M, driver.MTE_EV = 1.0, 0.3
        driver.LASER_SIGMA_S *= 400 / 250
        driver.EMISSION_S *= 400 / 250
        driver._write_fields = write_second_fields
    result = driver.run(driver.Knobs(**knobs), driver.Resolution(*resolution), exe)
    return result.beam, result.cpu_s


def write_second_fields(path):
    z_m, blocks = np.arange(-10, 4511) * 1e-4, []
    for shape in second_shapes(z_m):
        columns = [shape]
        for _ in range(3):
            columns.append(np.gradient(columns[-1], 1e-4))
        blocks += [[[4501, 0, 0.45, 0]], np.array(columns).T[10:-10]]
    np.savetxt(path, np.vstack(blocks), fmt="%.12e")


def random_cases(options):
    rng, default = np.random.default_rng(options.seed), load_site()
    cases = []
    for index in range(options.cases):
        knobs = {name: rng.uniform(*spec.limits) for name, spec in default.knobs.items()}
        knobs |= {
            "laser_sigma_um": 35 * (250 / 35) ** rng.random(),
            "charge_pc": 2 * rng.uniform(0.1, 1) ** 2,
        }
        knobs["gun_phase_deg"] = max(knobs["gun_phase_deg"], 12)  # IMPACT-T has no emission limit
        if index % 2:  # half of the cases lie near the valley
            knobs["solenoid_rel"] = rng.uniform(0.172, 0.186)
        cases.append((index % 3 == 2, knobs))
    return cases


def accuracy(options):
    """Where we miss, IMPACT-T runs again at the reference table's finer resolution, and both show."""
    cases, rows, final = random_cases(options), [], []
    usual, finer = (
        partial(run_impact_t, options.exe, (n, across, 32, 1.5))
        for n, across in ((20_000, 32), (40_000, 64))
    )
    with tempfile.TemporaryDirectory() as folder:
        sites = load_site(), second_site(Path(folder))
        for case, (theirs, _) in zip(cases, run_jobs(usual, cases, options.workers), strict=True):
            beamline, name = sites[case[0]].beamline, "second" if case[0] else "default"
            ours = [
                Tracker(beamline, Resolution(solver)).track(case[1]).beam()
                for solver in ("rz", "3d")
            ]
            for again in (True, False):
                found = [misses(beam, theirs) for beam in ours]
                worst = [f"{max(each.values()):.2f} {max(each, key=each.get)}" for each in found]
                rows.append(
                    [name, theirs["energy_mev"], round(theirs["divergence_x_urad"]), *worst]
                )
                print(*rows[-1], file=sys.stderr, flush=True)
                if not again or max(max(each.values()) for each in found) < 1:
                    break
                name, theirs = "the same, IMPACT-T finer", finer(case)[0]
            final.append([list(each.values()) for each in found])
    show(["beamline", "MeV", "µrad", "rz: worst miss in tolerances", "3d"], rows)
    show(
        ["worst miss", *TOLERANCES],
        [[k, *row] for k, row in zip(("rz", "3d"), np.max(final, axis=0), strict=True)],
    )


def speed(options):
    with (REFERENCE / "tracking" / "cases.csv").open() as file:
        rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)][2::4]
    site, table = load_site(), []
    # The cheapest of IMPACT-T's settings that meets the tolerances, by the reference's README.
    ours = {
        "rz, default": Resolution("rz"),
        "3d, equal particles and mesh": Resolution("3d", 4000, (32, 16)),
    }
    times, worst = (
        {name: [] for name in ("IMPACT-T", *ours)},
        {name: [] for name in ("IMPACT-T", *ours)},
    )
    for row in rows:
        knobs = {name: row[name] for name in site.knobs}
        beam, cpu_s = run_impact_t(options.exe, (4000, 32, 16, 2.0), (False, knobs))
        times["IMPACT-T"].append(cpu_s)
        worst["IMPACT-T"] += misses(argparse.Namespace(**beam), row).values()
        for name, resolution in ours.items():
            tracker = Tracker(site.beamline, resolution)
            times[name].append(seconds(lambda t=tracker, k=knobs: t.track(k).beam(), 3))
            worst[name] += misses(tracker.track(knobs).beam(), row).values()
    for name, each in times.items():
        table.append(
            [name, np.mean(each), np.mean(times["IMPACT-T"]) / np.mean(each), max(worst[name])]
        )
    show(["one core", "s a run", "times faster", "worst miss in tolerances"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("--exe", default="ImpactTexe")
    parser.add_argument("--cases", type=int, default=21)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    need_reference()
    os.environ.update(ONE_THREAD)
    with threadpool_limits(1):
        {"accuracy": accuracy, "speed": speed}[arguments.what](arguments)
