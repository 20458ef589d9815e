"""The panel beside its daemon and simulator. It needs a display, such as `xvfb-run` gives.

python benchmarks/panel.py speed          # redraws and stalls at 256² and 2048², and the first window
python benchmarks/panel.py pictures DIR   # a screenshot of every state
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from common import show
from live import put, served
from PyQt5 import QtCore

import ued_autotune as ued
from ued_autotune.core.loopback import private_loopback
from ued_panel.link import Link
from ued_panel.theme import application
from ued_panel.window import Window


@contextmanager
def opened(site):
    with closing(Link(site)) as link, closing(Window(link)) as window:
        window.show()
        yield window


def run_for(duration_s, condition=lambda: False):
    loop, timer, end_s = QtCore.QEventLoop(), QtCore.QTimer(), time.monotonic() + duration_s
    timer.timeout.connect(lambda: (condition() or time.monotonic() > end_s) and loop.quit())
    timer.start(10)
    loop.exec_()


class Painted(QtCore.QObject):
    """Counts the paints of the frame's canvas that show a new frame."""

    def __init__(self, frame):
        super().__init__()
        self.count, self._frame, self._shown = 0, frame, 0
        frame.canvas.viewport().installEventFilter(self)

    def eventFilter(self, watched, event):
        if event.type() == QtCore.QEvent.Paint and self._shown != self._frame.redraws:
            self.count, self._shown = self.count + 1, self._frame.redraws
        return False


def measure(window, duration_s):
    """Redraws a second, and the longest wait of a 10 ms timer beyond its period."""
    run_for(60, lambda: window.frame.redraws > 20)
    painted, last, stalls_s = Painted(window.frame), [time.monotonic()], np.zeros(2)

    def tick():
        stall_s, last[0] = time.monotonic() - last[0] - 0.01, time.monotonic()
        stalls_s[:] = max(stalls_s[0], stall_s), stalls_s[1] + (stall_s > 0.05)

    run_for(duration_s, tick)
    return [painted.count / duration_s, 1e3 * stalls_s[0], int(stalls_s[1])]


def first_window_s():
    code = (
        "from ued_panel import window as w;"
        " w.Window.showEvent = lambda *_: print(flush=True);"
        " from ued_autotune.cli import main; main()"
    )
    began_s = time.monotonic()
    with subprocess.Popen([sys.executable, "-c", code, "panel"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        took_s = time.monotonic() - began_s
        process.kill()
    return took_s


def speed(folder):
    rows = []
    for side, rate_hz in ((256, 360), (2048, 12)):
        camera = f"[camera]\nwidth_px = {side}\nheight_px = {side}\npixel_urad = {3200 / side}\n"
        (path := folder / "site.toml").write_text(
            f'mode = "control"\nloopback = true\nprefix = "SIM:UED:"\n{camera}'
        )
        with served(path, seed=50_000, rate_hz=rate_hz) as live, opened(live.site) as window:
            rows.append([f"{side}² at {rate_hz} Hz", *measure(window, 20)])
    show(["camera", "redraws a second", "longest stall, ms", "stalls over 50 ms"], rows)
    print(f"first window: {min(first_window_s() for _ in range(3)):.2f} s")


def pictures(out):
    out.mkdir(exist_ok=True)
    with served(seed=3, mode="observe") as live, opened(live.site) as window:

        def picture(name, wait_s=0.6):
            run_for(wait_s)
            window.grab().save(str(out / f"{name}.png"))

        def reach(state):
            run_for(0.3)
            run_for(90, lambda: window.view.state == state)

        picture("disarmed", 3)
        window.header.modes["advise"].click()
        reach("idle")
        window.goal.buttons["predict"].click()
        picture("predicted", 3)
        window.goal.buttons["tune"].click()
        reach("proposing")
        picture("proposing")
        window.goal.buttons["reject"].click()
        reach("idle")
        window.header.modes["control"].click()
        window.goal.buttons["tune"].click()
        run_for(60, lambda: len(window.convergence.rows) > 2)
        put("SIM:UED:FAULT:RF_TRIP", 1)
        reach("no permit")
        picture("no-permit")
        put("SIM:UED:FAULT:RF_TRIP", 0)
        window.goal.buttons["resume"].click()
        reach("idle")
        picture("tuned", 12)
        live.link.ask("save_setup", name="<b>tuned</b>")
        window.tabs.setCurrentIndex(1)
        live.link.ask("scan", axes={"solenoid_rel": (0.174, 0.186, 11)})
        reach("idle")
        window.scans.retrainers["gts"].click()
        run_for(90, lambda: "result" in window.view.status["retraining"])
        picture("scans")
        window.tabs.setCurrentIndex(2)
        window.runs.runs.selectAll()
        picture("runs", 2)
        window.tabs.setCurrentIndex(3)
        picture("setups")
        window.tabs.setCurrentIndex(0)
        live.daemon.process.kill()
        picture("disconnected", 2)


if __name__ == "__main__":
    app = application()
    if sys.argv[1] == "watch":  # for the daemon's soak
        with opened(ued.load_site()) as watching:
            show(
                ["redraws a second", "longest stall, ms", "stalls over 50 ms"],
                [measure(watching, float(sys.argv[2]))],
            )
        sys.exit()
    with tempfile.TemporaryDirectory() as state:
        os.environ.update(private_loopback(), XDG_STATE_HOME=state, XDG_CONFIG_HOME=state)
        speed(Path(state)) if sys.argv[1] == "speed" else pictures(Path(sys.argv[2]))
