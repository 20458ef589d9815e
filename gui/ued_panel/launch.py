"""Starting the panel, and for a demonstration its simulator and daemon too."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from ued_autotune.client.processes import Daemon, Server
from ued_autotune.client.simulator import Simulator
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import load_site, revised

_DEBIAN_PACKAGES = (
    "libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0"
    " libxcb-xinerama0 libxcb-xkb1 libxkbcommon-x11-0 libgl1"
)
_TRY_QT = "from PyQt5.QtWidgets import QApplication; QApplication(['ued-autotune'])"


def check_qt() -> None:
    """Qt ends the whole process when it cannot start, so it is tried in another."""
    if not (find_spec("PyQt5") and find_spec("pyqtgraph")):
        raise InputError(
            "the panel needs PyQt5 and pyqtgraph: install the `gui` extra, with `pip install '.[gui]'`"
        )
    if sys.platform == "linux" and not any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
    ):
        raise InputError(
            "the panel needs a display: set DISPLAY, log in with `ssh -X`, or install xvfb"
        )
    tried = subprocess.run(
        [sys.executable, "-c", _TRY_QT], capture_output=True, text=True, check=False
    )
    if "could not connect to display" in tried.stderr:
        raise InputError(f"the display {os.environ.get('DISPLAY')} does not answer")
    if tried.returncode:
        said = next(
            (
                each
                for each in tried.stderr.splitlines()
                if "ImportError" in each or "plugin" in each
            ),
            "",
        )
        raise InputError(
            f"Qt cannot start ({said.strip()}). On Debian or Ubuntu: apt install {_DEBIAN_PACKAGES}"
        )


def launch(
    site_file: Path | None, prefix: str | None, *, demo: bool, read_only: bool, seed: int
) -> int:
    site = revised(load_site(site_file), prefix=prefix)
    if demo and not site.loopback:
        raise InputError(
            "--demo takes only a site file with loopback = true, so that it cannot reach a real machine"
        )
    check_qt()
    from PyQt5.QtCore import QTimer

    from ued_panel.link import Link
    from ued_panel.theme import application
    from ued_panel.window import Window

    with ExitStack() as running:
        app, servers = application(), list[Server]()
        if demo:
            state = running.enter_context(tempfile.TemporaryDirectory())
            servers.append(Simulator(site_file, prefix=site.prefix, seed=seed, drift=1.0))
            running.callback(servers[-1].stop)
            servers.append(Daemon(site_file, prefix=prefix, XDG_STATE_HOME=state))
            running.callback(servers[-1].stop)
        link = Link(site, read_only)
        running.callback(link.close)
        window = Window(link)
        window.show()
        signal.signal(signal.SIGINT, lambda *_: window.close())
        signal.signal(signal.SIGTERM, lambda *_: window.close())

        def arm_when_ready() -> None:
            if dead := [each for each in servers if each.process.poll() is not None]:
                link.absence = f"The demonstration did not start: {dead[0].said[-1]}"
            elif link.is_connected:
                link.absence = link.usual_absence
                link.ask("mode", mode=site.mode)
            else:
                QTimer.singleShot(200, arm_when_ready)

        if demo:
            link.absence = (
                "Starting the simulator and the daemon. The very first time takes a minute."
            )
            arm_when_ready()
        return app.exec_()
