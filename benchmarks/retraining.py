"""Commissioning: settings needed against the paper's way.

    python benchmarks/retraining.py

The machine's field shapes are off by 3% and its calibration errors doubled. It stays round, so that
10,000 settings can be tracked.
Both ways get their beams from frames. A model is judged by 60 beams that the machine can make: its
knobs for each are tracked, and compared with the beam that was wanted.
"""

import os
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from common import show
from paper_gts import direct_inverse
from tuning import unseen_physics

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.archive.scans import Plan, Scan
from ued_autotune.core.beam import MEASURED
from ued_autotune.core.parallel import no_progress, run_jobs
from ued_autotune.core.site import revised
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.teach import measure_lessons
from ued_autotune.tuning.adaptation import Adapter
from ued_models import store
from ued_models.gts.model import GtsModel

SITE, SEED, PAPER_SETTINGS = ued.load_site(), 50_000, 10_000


@cache
def machine():
    real = unseen_physics(SITE, np.random.default_rng([SEED, 1]))
    return SimulatedMachine(real, SEED, 2.0).made_round()


def labelled(settings):
    """Four frames at each setting, where the paper has one."""
    real = machine()
    deliveries = (real.deliver(knobs, with_jitter=False) for knobs in settings)
    return [pooled([ued.diagnose(real.shoot(each)) for _ in range(4)]) for each in deliveries]


def papers_inverse(visits):
    beams = np.array([[getattr(visit.beam, name) for name in MEASURED] for visit in visits])
    infer = direct_inverse(beams, np.array([visit.setting[:6] for visit in visits]))
    return lambda beam: dict(
        zip(SITE.tuned_knobs, infer(list(beam.values())).tolist(), strict=True)
    )


def judged(infer, wanted, home):
    misses = []
    for beam in wanted:
        knobs = infer({name: getattr(beam, name) for name in MEASURED})
        made = machine().truth(home | {name: knobs[name] for name in SITE.tuned_knobs})
        pointing = np.hypot(
            made.pointing_x_urad - beam.pointing_x_urad, made.pointing_y_urad - beam.pointing_y_urad
        )
        misses.append(
            [
                100 * (made.divergence_urad / beam.divergence_urad - 1),
                100 * (made.energy_mev / beam.energy_mev - 1),
                pointing,
            ]
        )
    return np.median(np.abs(misses), axis=0).tolist()


def settings():
    with tempfile.TemporaryDirectory() as folder:
        home, rows, models = machine().as_left_by_operator(), [], {}
        for count in (20, 60, 100):
            site = revised(SITE, data=Path(folder) / str(count))
            scan = measure_lessons(
                Station(site, InProcessHardware(machine(), home)), count, no_progress
            )
            began_s = time.perf_counter()
            ued.retrain("gts", site)
            models[f"adapted, {count} chosen settings"] = site, time.perf_counter() - began_s
        # The paper's way is given settings whose frames can be read, which it could not have chosen.
        chooser = Adapter(GtsModel(SITE))
        chooser.fit(scan.visits)
        points = [
            dict(zip(SITE.knobs, row, strict=True))
            for _ in range(41)
            for row in chooser.useful_settings(home, 250).tolist()
        ]
        wanted = [machine().truth(knobs) for knobs in points[-60:]]
        table = Scan(Plan(SITE.prefix, home, points[:PAPER_SETTINGS], [], 4, 0.0), Path(folder))
        table.save_plan()
        parts = run_jobs(labelled, (points[n : n + 100] for n in range(0, PAPER_SETTINGS, 100)))
        for index, beam in enumerate(beam for part in parts for beam in part):
            table.add(index, beam, 0.0)
        for method in ("paper", "adapt"):
            site, began_s = revised(SITE, data=Path(folder) / method), time.perf_counter()
            store.use_model(site, "gts", ued.retrain("gts", site, method=method, data=[folder]).id)
            models[f"--method {method}, 10,000 settings"] = site, time.perf_counter() - began_s
        good = [visit for visit in table.visits if visit.beam.ok]
        rows.append(
            [
                f"the paper's network, 10,000 settings ({len(good)} read)",
                *judged(papers_inverse(good), wanted, home),
                "",
            ]
        )
        for name, (site, took_s) in ({"shipped": (SITE, "")} | models).items():
            rows.append(
                [name, *judged(lambda beam, site=site: ued.infer(beam, site), wanted, home), took_s]
            )
    show(
        ["model", "median miss: divergence, %", "energy, %", "pointing, µrad", "retraining, s"],
        rows,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        settings()
