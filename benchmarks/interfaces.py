"""Each feature through each interface, at a small size, the usual one and ten times that.

    python benchmarks/interfaces.py offline live    # or: all

"Python" is a second call in a running process, so it is what the work itself needs. The command's
time includes its start. The daemon and the panel are already running, and are timed from the request
or the click to the end of the job. The camera runs at 120 Hz.
"""

import os
import tempfile
import time
from contextlib import chdir, closing
from itertools import count
from pathlib import Path

import numpy as np
from common import command, run_parts, seconds, show
from live import until
from panel import opened, run_for

import ued_autotune as ued
from ued_autotune.archive.report import write_report
from ued_autotune.archive.site_data import data_folder
from ued_autotune.client.daemon_link import DaemonLink
from ued_autotune.client.processes import Daemon
from ued_autotune.core.beam import MEASURED
from ued_autotune.core.loopback import private_loopback
from ued_autotune.core.tables import write_csv
from ued_autotune.tuning.tradeoff import trade_off
from ued_models.gts.model import GtsModel
from ued_panel.theme import application

SITE, RNG, NUMBERS = ued.load_site(), np.random.default_rng(50_000), count()
STORED_RUN = Path(__file__).resolve().parents[1] / "tests" / "stored" / "version_1" / "run"


def timed(work):
    began_s = time.perf_counter()
    work()
    return time.perf_counter() - began_s


def table(rows):
    with (path := Path(f"{next(NUMBERS)}.csv")).open("w") as file:
        write_csv(file, rows)
    return path


def settings(size):
    low, high = (-50, -50, 40, -0.01, 15, 0.178), (50, 50, 90, 0.01, 30, 0.184)
    return [dict(zip(SITE.knobs, row, strict=False)) for row in RNG.uniform(low, high, (size, 6))]


def stack(size):
    beams = (ued.GaussianBeam(*RNG.normal(0, 36, 2)) for _ in range(min(size, 100)))
    frames = np.array([ued.diffract(beam, seed=n) for n, beam in enumerate(beams)])
    np.save(path := f"{next(NUMBERS)}.npy", frames[np.arange(size) % len(frames)])
    return path


def track(size):
    rows = settings(size)
    return lambda: [each.beam() for each in ued.track_many(rows)], ["track", table(rows)]


def diffract(side_px):
    camera = f"width_px = {side_px}\nheight_px = {side_px}\npixel_urad = {3200 / side_px}"
    (site := Path("site.toml")).write_text(f"[camera]\n{camera}")
    return lambda: ued.diffract(site=site), ["diffract", "--site", site, "-o", "frame.tif"]


def diagnose(size):
    path = stack(size)
    return lambda: list(ued.diagnose_files([path])), ["diagnose", path]


def infer(size):
    predicted = map(GtsModel(SITE).beam_at, (each | {"charge_pc": 0.5} for each in settings(size)))
    beams = [{name: beam[name] for name in MEASURED} for beam in predicted]
    return lambda: [ued.infer(beam) for beam in beams], ["infer", table(beams)]


def sort(size):
    path = stack(size)
    return lambda: ued.sort([path]).save(Path("sorted")), ["sort", path, "-o", "sorted"]


def calibrate(size):
    path = stack(size)
    return (
        lambda: ued.calibrate(np.load(path), energy_mev=3).save(Path(str(next(NUMBERS)))),
        ["calibrate", path, "--energy-mev", 3, "-o", next(NUMBERS)],
    )


def report(_):
    page = Path("report.html")
    return lambda: write_report(ued.load_run(STORED_RUN), page), ["report", STORED_RUN, "-o", page]


def tradeoff(_):
    return lambda: trade_off(GtsModel(SITE), 3.0, 0.5), ["tradeoff"]


SIZES = {
    track: ("rows", 1, 50, 500),
    diffract: ("pixels a side", 64, 256, 810),
    diagnose: ("frames", 1, 1000, 10_000),
    infer: ("rows", 1, 20, 200),
    sort: ("frames", 10, 300, 3000),
    calibrate: ("frames", 2, 6, 60),
    report: ("run", 1),
    tradeoff: ("front", 1),
}


def offline():
    rows = [[" ".join(line), "", "", *command(*line)[1:]] for line in (["--help"], ["models"])]
    for feature, (unit, *sizes) in SIZES.items():
        for size in sizes:
            work, line = feature(size)
            python_s = seconds(work) if size == sizes[0] else timed(work)
            rows.append([feature.__name__, f"{size:,} {unit}", python_s, *command(*line)[1:]])
    show(["", "size", "Python, s", "command, s", "peak MB"], rows)


def live():
    """Each job starts from the same setting, and tuning remembers nothing."""
    scans = {f"scan, {n} points": ("laser_x_um", -40, 40, n) for n in (2, 5, 50)}
    rows, _application = {name: [name] for name in ("tune", *scans)}, application()
    with ued.Simulator(seed=50_000), ued.connect() as session:
        start = session.setpoints()
        session.measure()

        def run(name, work):
            times_s = []
            for _ in range(3 if name == "tune" else 1):  # its number of frames varies
                times_s.append(timed(work))
                session.move(start)
                (data_folder(SITE) / "learned.json").unlink(missing_ok=True)
            rows[name].append(np.median(times_s))

        run("tune", session.tune)
        run("tune", lambda: command("tune", env={}))
        for name, axis in scans.items():
            run(name, lambda axis=axis: session.scan(*axis))
            run(name, lambda axis=axis: command("scan", "--knob", *axis, env={}))
        with Daemon(), closing(DaemonLink(SITE)) as link:
            until(lambda: link.status().get("beam"))
            link.ask("mode", mode="control")

            def ask(request, **arguments):
                link.ask(request, **arguments)
                until(lambda: link.status()["job"] == request)
                until(lambda: link.status()["state"] == "idle", 300)

            run("tune", lambda: ask("tune"))
            for name, (knob, *axis) in scans.items():
                run(name, lambda knob=knob, axis=axis: ask("scan", axes={knob: axis}))
            with opened(SITE) as window:

                def click(button):
                    run_for(30, button.isEnabled)
                    button.click()
                    run_for(30, lambda: window.view.state != "idle")
                    run_for(300, lambda: window.view.state == "idle")

                run_for(30, lambda: window.view.beam is not None)
                run("tune", lambda: click(window.goal.buttons["tune"]))
                window.tabs.setCurrentWidget(window.scans)
                for name, (_, *axis) in scans.items():
                    for field, value in zip(window.scans.fields.values(), axis, strict=True):
                        field.setText(str(value))
                    run(name, lambda: click(window.scans.start))
    show(["s", "Python", "command", "daemon", "panel"], rows.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(private_loopback(), XDG_STATE_HOME=folder, XDG_CONFIG_HOME=folder)
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        run_parts(__doc__, {"offline": offline, "live": live})
