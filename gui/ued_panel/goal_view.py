"""The goal, what is predicted of it, and the buttons that act on it."""

from typing import Any

from PyQt5 import QtWidgets

from ued_autotune.core.goal import goal_words
from ued_autotune.core.paths import shifts_text
from ued_autotune.service.states import Event, State
from ued_panel.link import Link
from ued_panel.theme import Choice, Label, button, column, row
from ued_panel.view import View

_PRESETS = {
    "parallel": "Most parallel beam",
    "least-spread": "Least energy spread",
    "brightest": "Brightest beam",
    "single-shot": "Single shot, 0.5 pC",
    "accumulation": "Accumulation, 0.05 pC",
}
_TIPS = {
    "tune": "Tune to the goal",
    "hold": "Keep the beam as it is now, against drift",
    "revert": "Go back to the setting at which the run began",
}
_EVENTS = {
    "pause": Event.PAUSE,
    "resume": Event.RESUME,
    "accept": Event.ACCEPT,
    "reject": Event.REJECT,
}


class GoalView(QtWidgets.QGroupBox):
    """The goal is the daemon's, so every panel shows the same. Only a user's action changes it."""

    def __init__(self, link: Link, view: View) -> None:
        super().__init__("Goal")
        self._link, self._view, self._shown = link, view, ""
        self.preset, self.wishes = Choice(), QtWidgets.QLineEdit()
        for name, title in _PRESETS.items():
            self.preset.addItem(title, name)
        self.wishes.setPlaceholderText("such as energy_mev=3.05")
        self.wishes.setToolTip("NAME=VALUE, min, max or LOW..HIGH, for any property or knob")
        self.preset.activated.connect(lambda _: self._send())
        self.wishes.editingFinished.connect(
            lambda: self._send() if self.wishes.isModified() else None
        )
        self.outlook = Label(role="predicted", wraps=True)
        self.outlook.setSizePolicy(QtWidgets.QSizePolicy.Ignored, QtWidgets.QSizePolicy.Ignored)
        self.buttons = {name: self._command(name) for name in ("tune", "hold", "revert", *_EVENTS)}
        self.buttons["predict"] = button(
            "Predict", self._send, tip="Show the expected result; nothing moves"
        )
        first, second = (
            [self.buttons[k] for k in each]
            for each in (("predict", "tune", "hold"), (*_EVENTS, "revert"))
        )
        self.setLayout(
            column(self.preset, self.wishes, (self.outlook, 1), row(*first), row(*second))
        )

    def _command(self, name: str) -> QtWidgets.QPushButton:
        def act() -> None:
            self._view.preview = {}
            if name == "tune":  # with the goal as it is shown, and only if that is valid
                self._link.ask("goal", lambda _: self._link.ask(name), text=self._text())
            else:
                self._link.ask(name)

        return button(
            name.capitalize(),
            act,
            "main" * (name in ("tune", "accept", "resume")),
            _TIPS.get(name, ""),
        )

    def _locked(self) -> list[str]:
        return list(self._view.job.get("goal", {}).get("locked", ()))

    def _text(self, locked: list[str] | None = None) -> str:
        locks = (f"{name}=lock" for name in (self._locked() if locked is None else locked))
        return " ".join([self.preset.currentData(), *self.wishes.text().split(), *locks])

    def lock(self, knob: str, is_locked: bool) -> None:
        self._view.preview = {}
        self._link.ask(
            "goal", text=self._text([k for k in self._locked() if k != knob] + [knob] * is_locked)
        )

    def _send(self) -> None:
        def keep(preview: dict[str, Any]) -> None:
            self._view.preview = preview if self._view.is_at_rest else {}

        self._view.preview = {}
        self.wishes.setModified(False)
        self._link.ask("goal", lambda _: self._link.ask("preview", keep), text=self._text())

    def draw(self, view: View) -> None:
        if (
            text := view.job.get("goal", {}).get("text", "")
        ) != self._shown and not self.wishes.isModified():
            self._shown, (preset, wishes, _) = text, goal_words(text)
            self.preset.setCurrentIndex(max(self.preset.findData(preset), 0))
            self.wishes.setText(" ".join(f"{name}={wish}" for name, wish in wishes.items()))
        if not view.is_at_rest:
            view.preview = {}
        may_edit = view.may_command and view.is_at_rest
        enabled = {name: view.allows(event) for name, event in _EVENTS.items()}
        enabled |= dict.fromkeys(("tune", "hold"), view.may_start and view.beam is not None)
        enabled["predict"] = may_edit and view.has_machine and view.beam is not None
        enabled["revert"] = view.allows(Event.REVERT) or (
            view.may_start and bool(view.library.get("runs"))
        )
        is_proposing = view.state is State.PROPOSING
        visible = {"accept": is_proposing, "reject": is_proposing, "resume": enabled["resume"]}
        visible["pause"] = not (is_proposing or enabled["resume"])
        for name, each in self.buttons.items():
            each.setEnabled(enabled[name])
            each.setVisible(visible.get(name, True))
        self.preset.setEnabled(may_edit)
        self.wishes.setEnabled(may_edit)
        self.outlook.setText(_outlook_text(view))


def _outlook_text(view: View) -> str:
    predicted = view.outlook.get("predicted") or view.job.get("progress", {}).get("predicted", {})
    if not (view.is_connected and predicted):
        return "Press Tune, or Predict to see the result first." if view.may_start else ""
    unseen = ""
    if predicted.get("duration_fs", 0) > 0:
        unseen = f"≈ {predicted['duration_fs']:.0f} fs long, {predicted['size_x_um']:.0f} µm wide. "
    return unseen + shifts_text(predicted)
