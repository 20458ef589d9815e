"""A new user's first half hour at `examples/second-facility`, by commands alone.

    python benchmarks/facility.py [--short] [--keep DIR]

The short form has a round spot, a camera of 256², a small GTS and the shipped STD.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from common import show
from live import get, put, until
from truth import judge

import ued_autotune as ued
from ioc_sim.machine import SimulatedMachine
from ued_autotune.client.processes import Daemon
from ued_autotune.machine.epics_machine import EpicsMachine

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "second-facility"
_SHORTENED = {
    "1024": "256",
    "[500, 520]": "[125, 130]",
    "= 4.6": "= 18.4",
    "= 170": "= 42",
    "aspect = 1.2": "aspect = 1.0",
}


def first_half_hour(folder, short=False, seed=50_000):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    site_file, times_s = folder / "site.toml", {}
    described, camera = site_file.read_text(), (folder / "camera.toml").read_text()
    for usual, less in _SHORTENED.items() if short else ():
        described, camera = described.replace(usual, less), camera.replace(usual, less)
    site_file.write_text(described)
    (folder / "machine.toml").write_text(described + camera)

    def run(*words, expect=0, meanwhile=lambda process: None):
        began_s = time.monotonic()
        line = [
            sys.executable,
            "-m",
            "ued_autotune",
            *map(str, words),
            "--site",
            "site.toml",
            "--json",
        ]
        with subprocess.Popen(line, cwd=folder, stdout=-1, stderr=-1, text=True) as process:
            meanwhile(process)
            output, said = process.communicate()
        assert process.returncode == expect, f"{words}: {output}{said}"
        name = " ".join(map(str, words[: 1 + (words[0] == "retrain")]))
        times_s[name] = times_s.get(name, 0) + time.monotonic() - began_s
        print(name, said[-1500:], output[:1200], file=sys.stderr, flush=True)
        return json.loads(output)

    def block_the_beam(process):
        process.stderr.readline()
        put("EH:FAULT:LASER_LOSS", 1)

    def simulator():
        return ued.Simulator(
            folder / "machine.toml", prefix="EH:", seed=seed, rate_hz=120 if short else 30
        )

    with simulator():
        to_fix = {each["subject"] for each in run("check", expect=1) if each["level"] == "fix"}
        assert to_fix == {"camera", "GTS model"}, to_fix
        energy_mev = round(
            get("EH:TRUTH:energy_mev")["value"], 3
        )  # as a spectrometer would give it
        run("calibrate", "--energy-mev", energy_mev, "--live-darks", meanwhile=block_the_beam)
    site_file.write_text(described.replace("# calibration =", "calibration ="))
    # A real machine takes none of the cores, so the simulator is stopped while they are needed.
    run("retrain", "gts", *["--rows", 1500] * short)
    if not short:
        run("retrain", "std")
    with simulator(), ued.connect(site_file) as session:
        run("check")
        start, tuning = session.setpoints(), run("tune")
        with Daemon(site_file):
            run("ctl", "mode", "control")
            run("ctl", "hold")
            until(lambda: "target" in run("ctl", "status")["progress"], 120)
            with (
                closing(EpicsMachine(session.site)) as machine,
                closing(machine.frames()) as source,
            ):
                frames = [next(source) for _ in range(12)]
            np.save(folder / "run.npy", [frame.pixels for frame in frames])
            time.sleep(1)
            (summed,) = run("sort", "run.npy", "-o", "sorted")
            assert run("ctl", "status")["job"] == "hold" and summed["shots"] == 12
        end = session.setpoints()
    machine = SimulatedMachine(ued.load_site(folder / "machine.toml"), seed)
    return judge(machine, start, end) | {"settings": tuning["settings"]}, times_s


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--seed", type=int, default=50_000)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        facts, times_s = first_half_hour(
            options.keep or Path(os.environ["XDG_STATE_HOME"]), options.short, options.seed
        )
    show(list(facts), [facts.values()])
    show([*times_s, "all, s"], [[*times_s.values(), sum(times_s.values())]])
