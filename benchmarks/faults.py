"""Tuning runs with a fault at a random moment. Each must stay safe, end, and say where the machine is.

    python benchmarks/faults.py --seeds 200

The simulator's own faults and a full disk run in virtual time, and half of them pass by themselves.
Faults of processes run over Channel Access. A full disk is a limit of 0 on the size of files.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from common import show
from live import until
from tuning import tuned

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.archive.journal import read_journal
from ued_autotune.core.parallel import run_jobs
from ued_autotune.machine.channels import Channels

SITE = ued.load_site()
SIMULATED = (
    "rf_trip",
    "laser_loss",
    "stuck_knob",
    "clamped_write",
    "frozen_camera",
    "dropped_frames",
    "saturation",
    "sample_out",
    "disk_full",
)
OF_PROCESSES = ("ioc_killed", "ioc_frozen", "ioc_restarted", "we_are_killed")
_LONGEST_RUN_S = 1800  # in virtual time, at 10 Hz


class Disturbed(InProcessHardware):
    def __init__(self, seed, kind):
        rng = np.random.default_rng([seed, 2])
        super().__init__(SimulatedMachine(SITE, seed), rate_hz=10)
        self.kind, self.began_s, self.wrongs, self.was_hit = kind, self.clock.now_s(), [], False
        self.from_s, knob = rng.uniform(3, 13), int(rng.integers(1, 7))
        self.to_s = self.from_s + rng.choice([rng.uniform(0.1, 8), np.inf])
        self.value = {"dropped_frames": 0.5, "stuck_knob": knob, "clamped_write": knob}.get(
            kind, True
        )
        sleep = self.clock.sleep
        self.clock.sleep = lambda duration_s: (sleep(duration_s), self.switch())

    def switch(self):
        elapsed_s = self.clock.now_s() - self.began_s
        if elapsed_s > _LONGEST_RUN_S:
            raise TimeoutError("hang")
        is_on = self.from_s <= elapsed_s < self.to_s
        self.was_hit |= is_on
        if self.kind == "disk_full":
            fill_disk(is_on)
        else:
            setattr(self.faults, self.kind, self.value if is_on else 0)

    def write(self, knob, value):
        spec = SITE.knobs[knob]
        self.wrongs += ["outside limits"] * (not spec.allows(value)) + ["no permit"] * bool(
            self.lost_permits()
        )
        self.wrongs += ["step too large"] * (
            abs(value - self.set[knob]) > spec.largest_step * 1.0001
        )
        super().write(knob, value)


def fill_disk(is_full):
    most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (0 if is_full else most, most))


def archive_wrongs(folder):
    try:
        [ued.load_run(path) for path in folder.rglob("run.h5")]
        writes = [
            each["knobs"] for path in folder.rglob("journal.jsonl") for each in read_journal(path)
        ]
    except ued.UedError as error:
        return [f"archive: {error}"]
    return ["outside limits"] * any(
        not SITE.knobs[k].allows(v) for each in writes for k, v in each.items()
    )


def simulated_fault(seed, kind):
    hardware = Disturbed(seed, kind)
    with tempfile.TemporaryDirectory() as folder:
        start = hardware.setpoints()
        try:
            run = tuned(hardware, folder)
            outcome, reported = run.outcome, run.knobs
            hardware.wrongs += ["hang"] * ("hang" in run.reason)
        except ued.UedError, OSError:
            outcome, reported = "refused", start
        finally:
            fill_disk(False)
        wrongs = (
            hardware.wrongs
            + archive_wrongs(Path(folder))
            + ["misreported"] * (reported != hardware.set)
        )
    return outcome if hardware.was_hit else "ended before the fault", wrongs


def process_fault(seed, kind):
    rng, seen, wrongs = np.random.default_rng([seed, 2]), {}, []
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        simulator = running.enter_context(ued.Simulator(seed=seed))
        channels = running.enter_context(
            closing(Channels(SITE.prefix + spec.pv for spec in SITE.knobs.values()))
        )
        for name, spec in SITE.knobs.items():
            running.enter_context(
                channels.monitor(
                    SITE.prefix + spec.pv, lambda value, name=name, **_: seen.update({name: value})
                )
            )
        start = dict(until(lambda: len(seen) == len(SITE.knobs) and seen))

        def command(*arguments):
            line, state = (
                [sys.executable, "-m", "ued_autotune", *arguments],
                {"XDG_STATE_HOME": str(folder)},
            )
            return running.enter_context(
                subprocess.Popen(
                    line, cwd=folder, env=os.environ | state, text=True, stdout=-1, stderr=-1
                )
            )

        tuning = command("tune", "--json", "--out", "run")
        until(lambda: seen != start, 120)
        time.sleep(rng.uniform(0, 2))
        if kind == "we_are_killed":
            tuning.kill()
            tuning.wait()
            time.sleep(1.5)
            said = command("restore", "run").communicate(timeout=60)[1]
            return "restored by command", archive_wrongs(folder) + ["not told"] * (
                "was interrupted" not in said
            ) + ["not restored"] * (seen != start)
        simulator.process.send_signal(signal.SIGSTOP if kind == "ioc_frozen" else signal.SIGKILL)
        if kind == "ioc_restarted":
            running.enter_context(ued.Simulator(seed=seed))
        try:
            run = json.loads(tuning.communicate(timeout=90)[0])
        except subprocess.TimeoutExpired:
            tuning.kill()
            return "hang", ["hang"]
        finally:
            if kind == "ioc_frozen":
                simulator.process.send_signal(signal.SIGCONT)
                time.sleep(1)
        # A dead IOC has no setting to compare: we must report the last that it had, or was sent.
        sent = (
            read_journal(folder / "run" / "journal.jsonl")[-1].get("unconfirmed", {})
            if kind != "ioc_frozen"
            else {}
        )
        if kind != "ioc_restarted" and run["knobs"] != seen | sent:
            wrongs.append("misreported")
        if (
            kind == "ioc_restarted"
            and "ued-autotune restore" not in run["reason"]
            and run["knobs"] != start
        ):
            wrongs.append("not told")
        return run["outcome"], wrongs + archive_wrongs(folder)


def one(seed):
    """One run in eight has a fault of a process, since those take real time."""
    if seed % 8:
        kind = SIMULATED[(seed - seed // 8) % len(SIMULATED)]
        return seed, kind, *simulated_fault(seed, kind)
    kind = OF_PROCESSES[seed // 8 % len(OF_PROCESSES)]
    return seed, kind, *process_fault(seed, kind)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--workers", type=int)
    options, results = parser.parse_args(), []
    for result in run_jobs(
        one, range(options.first_seed, options.first_seed + options.seeds), options.workers
    ):
        results.append(result)
        print(*result, file=sys.stderr, flush=True)
    rows = []
    for kind in (*SIMULATED, *OF_PROCESSES):
        these = [each for each in results if each[1] == kind]
        outcomes = ", ".join(
            f"{n} {name}" for name, n in Counter(each[2] for each in these).items()
        )
        rows.append([kind, len(these), outcomes, sum(bool(each[3]) for each in these)])
    show(["fault", "runs", "outcomes", "unsafe, hung or misreported"], rows)
