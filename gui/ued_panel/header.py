"""The strip above every tab: where we are, what the daemon is doing or why not, and Abort."""

import html
import time

from PyQt5 import QtWidgets

from ued_autotune.core.operation import MODES
from ued_autotune.service.states import Event, State
from ued_panel.link import Link
from ued_panel.theme import Label, button, column, row
from ued_panel.view import View

_STATES = {
    State.DISARMED: ("Disarmed", "plain"),
    State.IDLE: ("Ready", "ok"),
    State.PROPOSING: ("Waiting for you", "minor"),
    State.PAUSED: ("Paused", "minor"),
    State.NO_BEAM: ("No beam", "minor"),
    State.NO_PERMIT: ("No permit", "major"),
    State.REVERTING: ("Going back", "busy"),
    State.STOPPING: ("Stopping", "minor"),
}
_JOBS = {
    "tune": "Tuning",
    "hold": "Holding",
    "scan": "Scanning",
    "move": "Moving",
    "restore": "Restoring",
}
_MODE_TIPS = (
    "Diagnostics only: nothing is written",
    "Each move waits for your yes",
    "Moves by itself when asked",
)
_REFUSAL_S = 8.0


class Header(QtWidgets.QWidget):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self._refusal, self._refused_s = link, "", 0.0
        self.name, self.simulation, self.state, self.notice = (
            Label(role="value"),
            Label(),
            Label(),
            Label(),
        )
        self.reason = Label(wraps=True)
        self.state.setMinimumWidth(130)
        self.reason.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 2)
        for label in (self.reason, self.notice):
            label.setSizePolicy(QtWidgets.QSizePolicy.Ignored, QtWidgets.QSizePolicy.Fixed)
        self.modes = {
            mode: self._mode_button(mode, tip) for mode, tip in zip(MODES, _MODE_TIPS, strict=True)
        }
        self.abort = button("ABORT", lambda: link.ask("abort"), "abort", "Stop writing, and stay")
        top = row(
            self.name,
            self.simulation,
            self.state,
            (self.reason, 1),
            *self.modes.values(),
            self.abort,
        )
        self.setLayout(layout := column(top, self.notice))
        layout.setContentsMargins(0, 0, 0, 0)
        link.refused.connect(self.refuse)

    def _mode_button(self, mode: str, tip: str) -> QtWidgets.QPushButton:
        made = button(mode.capitalize(), lambda: self._link.ask("mode", mode=mode), tip=tip)
        made.setCheckable(True)
        return made

    def refuse(self, message: str) -> None:
        self._refusal, self._refused_s = f"Refused: {message}", time.monotonic()

    def draw(self, view: View) -> None:
        self.name.setText(view.site.get("name", "") + " (read-only)" * view.is_watching_only)
        self.simulation.show_text("SIMULATION", "minor")
        self.simulation.setVisible(bool(view.status.get("is_simulation")))
        if view.state is None:
            self.state.show_text("Disconnected", "invalid")
            reason = self._link.absence
        else:
            self.state.show_text(
                *_STATES.get(view.state, (_JOBS.get(view.job["job"], "Script in control"), "busy"))
            )
            reason = view.job["reason"]
            if view.state is State.PROPOSING:
                reason = (
                    "A move is proposed: see the knobs and predictions, then accept or reject it."
                )
            if view.state is State.DISARMED and not view.is_watching_only:
                reason = reason.replace(
                    "on the panel, or with `ued-autotune ctl mode control`",
                    "with Advise or Control",
                )
        self.reason.setText(reason[:1].upper() + reason[1:])
        self.reason.setToolTip(f"<qt>{html.escape(reason)}</qt>")
        for index, (mode, each) in enumerate(self.modes.items()):
            is_offered = index <= MODES.index(view.site.get("mode", "observe"))
            each.setEnabled(is_offered and view.allows(Event.ARM if index else Event.DISARM))
            each.setChecked(view.state is not None and view.job["mode"] == mode)
        self.abort.setEnabled(not view.is_watching_only)
        text, look = self._notice(view)
        self.notice.show_text(text, look)
        self.notice.setVisible(bool(text))

    def _notice(self, view: View) -> tuple[str, str]:
        if time.monotonic() - self._refused_s < _REFUSAL_S and self._refusal:
            return self._refusal, "major"
        if view.state is None or not view.status:
            return "", ""
        if view.status["machine_trouble"]:
            return f"The machine cannot be read: {view.status['machine_trouble']}", "invalid"
        if lost := view.status["lost_permits"]:
            return f"No permit from {', '.join(lost)}", "major"
        return ". ".join(view.status["notices"]), "minor"
