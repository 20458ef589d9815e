"""Scans, and retraining with the old model against the new."""

from typing import Any

from PyQt5 import QtWidgets

from ued_autotune.core.tables import parse_number
from ued_panel.curves import Curve
from ued_panel.link import Link
from ued_panel.theme import Choice, Label, Table, button, column, group, row
from ued_panel.view import View, number

_LESSONS = 60


class ScansTab(QtWidgets.QWidget):
    def __init__(self, link: Link, view: View) -> None:
        super().__init__()
        self._link, self._view = link, view
        self.knob, self.plan, self.scan_bar = Choice(), Label(wraps=True), QtWidgets.QProgressBar()
        self.fields = {name: QtWidgets.QLineEdit() for name in ("from", "to", "points")}
        self.fields["points"].setText("11")
        self.knob.activated.connect(lambda _: self._suggest())
        self.show_plan = button("Show plan", lambda: self._ask_scan("plan"), tip="Nothing moves")
        self.start = button(
            "Scan", lambda: self._ask_scan("scan"), "main", "It ends where it began"
        )
        self.revert = button("Stop and go back", lambda: link.ask("revert"))
        self.curve = Curve("Result", "points")
        inputs = row(
            self.knob, *(part for name, each in self.fields.items() for part in (Label(name), each))
        )
        scan = column(
            inputs, row(self.show_plan, self.start, self.revert, None), self.plan, self.scan_bar
        )

        self.retrainers = {
            "measure": button(
                f"Measure {_LESSONS} settings, adapt GTS",
                lambda: link.ask("retrain", stage="gts", settings=_LESSONS),
            ),
            "gts": button("GTS from records", lambda: link.ask("retrain", stage="gts")),
            "std": button("STD", lambda: link.ask("retrain", stage="std")),
        }
        self.stop = button(
            "Stop", lambda: link.ask("stop_retraining"), tip="It goes on from there next time"
        )
        self.training, self.training_bar, self.comparison = (
            Label(wraps=True),
            QtWidgets.QProgressBar(),
            Table(),
        )
        retrain = column(
            row(*self.retrainers.values(), self.stop),
            self.training,
            self.training_bar,
            self.comparison,
        )
        self.models, self.use = Table(), button("Use this model", self._use)
        right = column(
            (group("Retrain", retrain), 1),
            (group("Models", column(self.models, row(self.use, None))), 1),
        )
        self.setLayout(row((column(group("Scan one knob", scan), (self.curve, 1)), 1), (right, 1)))

    def describe(self, view: View) -> None:
        self.knob.clear()
        self.knob.addItems(view.site["knobs"])

    def _suggest(self) -> None:
        name = self.knob.currentText()
        (low, high), here = (
            self._view.site["knobs"][name]["limits"],
            self._view.status["setpoints"].get(name),
        )
        if here is not None:
            for field, sign in (("from", -1), ("to", 1)):
                self.fields[field].setText(
                    number(min(max(here + sign * 0.1 * (high - low), low), high))
                )

    def _ask_scan(self, request: str) -> None:
        values = [parse_number(each.text()) for each in self.fields.values()]
        if None in values:
            self._link.refused.emit("from, to and points must be numbers")
        else:
            self._link.ask(request, self._show_plan, axes={self.knob.currentText(): values})

    def _show_plan(self, text: str | None) -> None:
        self.plan.setText(text or "")

    def _use(self) -> None:
        for index in self.models.chosen()[:1]:
            model = self._view.library["models"][index]
            self._link.ask("use_model", stage=model["stage"], identity=model["id"])

    def draw(self, view: View) -> None:
        if (
            view.has_machine
            and self.knob.count()
            and not (self.fields["from"].text() or self.fields["from"].hasFocus())
        ):
            self._suggest()
        progress, training = view.job.get("progress", {}), view.status.get("retraining", {})
        self.show_plan.setEnabled(view.may_command and view.has_machine)
        self.start.setEnabled(view.may_start and view.beam is not None)
        self.revert.setEnabled(view.may_command and view.job["job"] == "scan")
        _show_share(self.scan_bar, progress)
        self.curve.draw(view)
        for name, each in self.retrainers.items():
            each.setEnabled(
                (view.may_start if name == "measure" else view.may_command)
                and not training.get("running")
            )
        self.stop.setEnabled(view.may_command and bool(training.get("running")))
        result = training.get("result", {})
        self.training.setText(
            training.get("what")
            or training.get("error")
            or result.get("reason")
            or "A new model is used only if it is better."
        )
        _show_share(self.training_bar, training)
        self.comparison.show_rows(
            [
                {k: "—" if v is None else v for k, v in each.items()}
                for each in result.get("comparison", [])
            ]
        )
        self.models.show_rows(
            [each | {"current": "✓" * each["current"]} for each in view.library.get("models", [])]
        )
        self.use.setEnabled(view.may_command and bool(self.models.chosen()))


def _show_share(bar: QtWidgets.QProgressBar, progress: dict[str, Any]) -> None:
    bar.setMaximum(progress.get("of", 1))
    bar.setValue(progress.get("done", "result" in progress))
