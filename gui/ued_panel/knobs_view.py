"""The knobs. A typed value is sent on Enter alone, and the field always goes back to the machine's."""

from collections.abc import Callable
from typing import Any

from PyQt5 import QtWidgets

from ued_autotune.core.tables import parse_number
from ued_panel.link import Link
from ued_panel.theme import Label
from ued_panel.view import View, number

_HEADINGS = ("", "setpoint", "readback", "limits", "proposed", "lock")


class KnobRow:
    def __init__(
        self, name: str, spec: dict[str, Any], link: Link, lock: Callable[[str, bool], None]
    ) -> None:
        self._name, self._spec, self._link = name, spec, link
        self.setpoint, self.readback, self.proposed = (
            QtWidgets.QLineEdit(),
            Label(),
            Label(role="predicted"),
        )
        self.setpoint.setFixedWidth(82)
        self.setpoint.setToolTip("Type a value and press Enter")
        self.setpoint.returnPressed.connect(self._send)
        self.lock = QtWidgets.QCheckBox()
        self.lock.setToolTip("Tuning and holding leave a locked knob where it is")
        self.lock.clicked.connect(lambda is_locked: lock(name, is_locked))
        limits = Label(
            "{:g} … {:g} {}".format(*spec["limits"], spec["unit"].replace("um", "µm")), "faint"
        )
        self.widgets = Label(name), self.setpoint, self.readback, limits, self.proposed, self.lock

    def _send(self) -> None:
        if not self.setpoint.isModified():
            return
        if (value := parse_number(self.setpoint.text())) is None:
            self._link.refused.emit(f"{self.setpoint.text()!r} is not a number")
        else:
            self._link.ask("move", knobs={self._name: value})
        self.setpoint.setModified(False)

    def draw(self, view: View) -> None:
        is_locked = self._name in view.job.get("goal", {}).get("locked", ())
        self.lock.setChecked(is_locked)
        self.lock.setEnabled(view.may_command and view.is_at_rest)
        self.setpoint.setEnabled(view.may_start and not is_locked)
        if not view.has_machine:
            self.setpoint.setText("")
            self.proposed.setText("")
            self.readback.show_text("stale", "invalid")
            return
        setpoint, readback = (view.status[kind][self._name] for kind in ("setpoints", "readbacks"))
        is_being_typed = self.setpoint.hasFocus() and self.setpoint.isModified()
        if not is_being_typed and self.setpoint.text() != number(setpoint, 6):
            self.setpoint.setText(number(setpoint, 6))
        if readback != readback:
            self.readback.show_text("alarm", "major")
        else:
            is_there = abs(readback - setpoint) <= self._spec["tolerance"]
            self.readback.show_text(
                number(readback, 6 if is_there else 4), "" if is_there else "minor"
            )
        proposed = view.outlook.get("knobs", {}).get(self._name, setpoint)
        self.proposed.setText(f"→ {number(proposed)}" if proposed != setpoint else "")


class KnobsView(QtWidgets.QGroupBox):
    def __init__(self, link: Link, lock: Callable[[str, bool], None]) -> None:
        super().__init__("Knobs")
        self._grid, self._link, self._lock = QtWidgets.QGridLayout(self), link, lock
        self._grid.setVerticalSpacing(1)
        self.rows: dict[str, KnobRow] = {}
        for index, (heading, width) in enumerate(zip(_HEADINGS, (0, 0, 88, 0, 84, 0), strict=True)):
            self._grid.addWidget(Label(heading, "faint"), 0, index)
            self._grid.setColumnMinimumWidth(index, width)

    def describe(self, view: View) -> None:
        for old in self.rows.values():
            for widget in old.widgets:
                widget.deleteLater()
        self.rows = {
            k: KnobRow(k, spec, self._link, self._lock) for k, spec in view.site["knobs"].items()
        }
        for index, each in enumerate(self.rows.values(), 1):
            for place, widget in enumerate(each.widgets):
                self._grid.addWidget(widget, index, place)

    def draw(self, view: View) -> None:
        for each in self.rows.values():
            each.draw(view)
