"""Real widgets, against the real daemon and simulator."""

import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import psutil
import pytest
from live import get, put, served, until
from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtCore import Qt

import ued_autotune as ued
from ued_autotune.archive.site_data import data_folder
from ued_autotune.client.processes import Daemon
from ued_panel.link import Link
from ued_panel.theme import application
from ued_panel.window import Window


@pytest.fixture(scope="module")
def live():
    with served(seed=780, mode="observe") as running, ued.connect(running.site) as running.session:
        running.start = running.session.setpoints()
        running.learned = data_folder(running.site) / "learned.json"
        yield running


@contextmanager
def opened(qtbot, site, read_only=False):
    application()
    with closing(Link(site, read_only)) as link, closing(Window(link)) as window:
        window.show()
        qtbot.waitUntil(
            lambda: window.view.beam is not None and window.view.has_machine, timeout=20_000
        )
        yield window


@pytest.fixture
def window(qtbot, live):
    with opened(qtbot, live.site) as shown:
        yield shown


def press(qtbot, button):
    qtbot.waitUntil(lambda: button.isEnabled() and button.isVisible(), timeout=60_000)
    qtbot.mouseClick(button, Qt.LeftButton)


def reach(qtbot, window, words):
    qtbot.waitUntil(
        lambda: words in window.header.state.text() + window.header.reason.text(), timeout=90_000
    )


def typed(qtbot, field, text):
    qtbot.waitUntil(field.isEnabled)
    field.window().activateWindow()
    field.setFocus()
    qtbot.waitUntil(field.hasFocus)
    field.selectAll()
    qtbot.keyClicks(field, text)


def test_opening_it_writes_nothing_and_shows_the_beam_on_a_small_screen(qtbot, live, window):
    qtbot.waitUntil(lambda: window.frame.redraws > 3)
    assert "Disarmed" in window.header.state.text() and window.header.simulation.isVisible()
    assert "±" in window.beam.rows["energy_mev"].value.text()
    assert window.beam.rows["energy_spread_rel"].value.text().startswith("<")
    assert not window.goal.buttons["tune"].isEnabled() and live.session.setpoints() == live.start
    window.header.refuse("so that the notice takes its room too")
    qtbot.wait(400)
    assert window.minimumSizeHint().width() <= 1366 and window.minimumSizeHint().height() <= 700


def test_predict_tune_and_revert(qtbot, live, window):
    press(qtbot, window.header.modes["control"])
    typed(qtbot, window.goal.wishes, "energy_mev=3.0")
    press(qtbot, window.goal.buttons["predict"])
    qtbot.waitUntil(
        lambda: (
            "≈ 3" in window.beam.rows["energy_mev"].predicted.text()
            or "≈ 2.99" in window.beam.rows["energy_mev"].predicted.text()
        ),
        timeout=30_000,
    )
    assert "time zero" in window.goal.outlook.text() and live.session.setpoints() == live.start
    press(qtbot, window.goal.buttons["tune"])
    reach(qtbot, window, "Reached")
    assert get("SIM:UED:TRUTH:divergence_urad")["value"] < 20 and len(window.convergence.rows) > 3
    press(qtbot, window.goal.buttons["revert"])
    reach(qtbot, window, "starting setting is back")
    assert live.session.setpoints() == live.start


def test_a_past_run_is_compared_and_exported(qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setattr(
        QtWidgets.QFileDialog, "getSaveFileName", lambda *given: (str(tmp_path / given[2]), "")
    )
    window.tabs.setCurrentWidget(window.runs)
    window.runs.runs.selectRow(0)
    qtbot.waitUntil(lambda: "reached" in window.runs.summary.text())
    for kind, start in (("html", b"<!"), ("csv", b"setting,"), ("png", b"\x89PNG")):
        press(qtbot, window.runs.exports[kind])
        qtbot.waitUntil(lambda kind=kind: any(tmp_path.glob(f"2*.{kind}")))
        assert next(tmp_path.glob(f"2*.{kind}")).read_bytes().startswith(start)


def test_advise_then_abort(qtbot, live, window):
    live.learned.unlink(missing_ok=True)  # or one move could finish it, with nothing left to abort
    press(qtbot, window.header.modes["advise"])
    press(qtbot, window.goal.buttons["tune"])
    reach(qtbot, window, "Waiting for you")
    proposal = window.view.job["proposal"]["knobs"]
    assert (
        "→" in window.knobs.rows["solenoid_rel"].proposed.text()
        and live.session.setpoints() == live.start
    )
    press(qtbot, window.goal.buttons["accept"])
    qtbot.waitUntil(
        lambda: (window.view.job["proposal"] or {}).get("now") == proposal, timeout=60_000
    )
    press(qtbot, window.header.abort)
    reach(qtbot, window, "Aborted")
    assert live.session.setpoints() == proposal


def test_a_knob_moves_on_enter_alone_and_a_refusal_shows_the_machines_value(qtbot, live, window):
    press(qtbot, window.header.modes["control"])
    field, before = window.knobs.rows["laser_x_um"].setpoint, live.session.setpoints()["laser_x_um"]
    typed(qtbot, field, "12,5")
    point = QtCore.QPointF(5, 5)
    application().sendEvent(
        field,
        QtGui.QWheelEvent(
            point,
            point,
            QtCore.QPoint(),
            QtCore.QPoint(0, 120),
            Qt.NoButton,
            Qt.NoModifier,
            Qt.NoScrollPhase,
            False,
        ),
    )
    qtbot.wait(500)
    assert live.session.setpoints()["laser_x_um"] == before
    qtbot.keyClick(field, Qt.Key_Return)
    reach(qtbot, window, "is at 12.5")
    typed(qtbot, field, "999")
    qtbot.keyClick(field, Qt.Key_Return)
    qtbot.waitUntil(
        lambda: "outside its limits" in window.header.notice.text() and field.text() == "12.5"
    )
    put("SIM:UED:LASER:X", 7)  # another's change is shown, and not echoed
    stamp = get("SIM:UED:LASER:X")["timestamp"]
    qtbot.waitUntil(lambda: field.text() == "7")
    qtbot.wait(400)
    assert get("SIM:UED:LASER:X")["timestamp"] == stamp


def test_a_second_panel_sees_the_same_and_a_read_only_one_cannot_act(qtbot, live, window):
    with opened(qtbot, live.site, read_only=True) as other:
        window.knobs.rows["laser_y_um"].lock.click()
        qtbot.waitUntil(other.knobs.rows["laser_y_um"].lock.isChecked)
        controls = [other.header.abort, *other.header.modes.values(), *other.goal.buttons.values()]
        assert not any(
            each.isEnabled() for each in [*controls, other.knobs.rows["laser_x_um"].setpoint]
        )


def test_setups_and_a_scan(qtbot, live, window, monkeypatch):
    monkeypatch.setattr("ued_panel.records_tabs._is_confirmed", lambda *_: True)
    here = live.session.setpoints()
    window.tabs.setCurrentWidget(window.setups)
    typed(qtbot, window.setups.name, "<b>night</b>")
    press(qtbot, window.setups.save)
    window.tabs.setCurrentWidget(window.scans)
    qtbot.waitUntil(lambda: bool(window.scans.fields["from"].text()))
    window.scans.fields["points"].setText("3")
    press(qtbot, window.scans.start)
    reach(qtbot, window, "Every point is measured")
    assert len(window.scans.curve.rows) == 3
    live.session.move(laser_x_um=-30)
    window.tabs.setCurrentWidget(window.setups)
    window.setups.setups.selectRow(0)
    press(qtbot, window.setups.go)
    qtbot.waitUntil(lambda: live.session.setpoints() == here, timeout=10_000)


def test_retraining_shows_old_against_new_and_the_daemon_takes_the_model(qtbot, window):
    window.tabs.setCurrentWidget(window.scans)
    press(qtbot, window.scans.retrainers["gts"])
    qtbot.waitUntil(lambda: bool(window.scans.comparison.cells.rows), timeout=90_000)
    assert "is now in use" in window.scans.training.text()
    qtbot.waitUntil(
        lambda: any(
            row["current"] and row["method"] == "adapted" for row in window.scans.models.cells.rows
        )
    )


def test_a_killed_daemon_is_unmistakable_at_once_and_the_panel_reconnects(qtbot, live, window):
    live.link.close()
    live.daemon.process.kill()
    qtbot.waitUntil(lambda: "Disconnected" in window.header.state.text(), timeout=2000)
    assert "disconnected" in window.beam.rows["energy_mev"].value.text()
    assert not any(each.isEnabled() for each in window.goal.buttons.values())
    live.simulator.stop()
    with Daemon():
        reach(qtbot, window, "Disarmed")
        qtbot.waitUntil(lambda: "machine cannot be read" in window.header.notice.text())
        with closing(Link(live.site)) as link, closing(Window(link)) as fresh:
            qtbot.waitUntil(lambda: fresh.view.is_connected)
            assert "no frame yet" in fresh.frame.state.text()


def test_the_demo_stops_its_servers_on_exit():
    with subprocess.Popen([sys.executable, "-m", "ued_autotune", "panel", "--demo"]) as process:

        def servers():
            return [
                each
                for each in psutil.Process(process.pid).children()
                if "--until-input-ends" in each.cmdline()
            ]

        started = until(lambda: len(found := servers()) == 2 and found)
        time.sleep(2)
        process.terminate()
        assert process.wait(30) == 0 and not any(each.is_running() for each in started)


def test_no_display_is_a_message():
    bare = {
        k: v
        for k, v in os.environ.items()
        if k not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    }
    done = subprocess.run(
        [sys.executable, "-m", "ued_autotune", "panel"], env=bare, capture_output=True, text=True
    )
    assert done.returncode == 2 and "needs a display" in done.stderr
