"""Past runs, named setups and the log."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyqtgraph
from PyQt5 import QtWidgets

from ued_autotune.core.files import whole_file
from ued_panel.curves import widths
from ued_panel.link import Link
from ued_panel.theme import Label, Table, button, column, group, plot, row
from ued_panel.view import View

_LINES = (("#0b62c4", "o"), ("#d55e00", "s"), ("#1a7f37", "t1"), ("#8250df", "d"))


def _when(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s):%Y-%m-%d %H:%M:%S}"


def _is_confirmed(parent: QtWidgets.QWidget, question: str) -> bool:
    box = QtWidgets.QMessageBox(
        QtWidgets.QMessageBox.Question, "ued-autotune", question, parent=parent
    )
    box.setTextFormat(Label().textFormat())
    box.setStandardButtons(box.Yes | box.No)
    box.setDefaultButton(box.No)
    return bool(box.exec_() == box.Yes)


class RunsTab(QtWidgets.QWidget):
    def __init__(self, link: Link, view: View) -> None:
        super().__init__()
        self._link, self._view = link, view
        self.runs, self.details, self.summary = (
            Table(),
            Table(),
            Label("Choose a run; with Ctrl, several to compare.", wraps=True),
        )
        self.plot = plot("setting", "peak width (µrad)")
        self.plot.addLegend(offset=(-10, 10))
        selection = self.runs.selectionModel()
        assert selection
        selection.selectionChanged.connect(lambda *_: self._compare())
        self.restore = button("Restore its start", self._restore)
        self.exports = {
            k: button(f"Save {title}", partial(self._export, k))
            for k, title in (("html", "report"), ("png", "PNG"), ("csv", "CSV"))
        }
        left = group("Runs", column(self.runs, row(self.restore, *self.exports.values())))
        self.setLayout(
            row(
                (left, 2),
                (group("Chosen", column(self.summary, (self.plot, 1), (self.details, 1))), 3),
            )
        )

    def _chosen(self) -> list[dict[str, Any]]:
        return [self._listed[index] for index in self.runs.chosen()]

    def _compare(self) -> None:
        self.plot.clear()
        chosen = self._chosen()
        for run, line in zip(chosen, _LINES, strict=False):
            self._link.ask("run", partial(self._add, chosen, run, line), folder=run["folder"])

    def _add(
        self, chosen: list[Any], run: dict[str, Any], line: tuple[str, str], found: dict[str, Any]
    ) -> None:
        if chosen != self._chosen():
            return
        if run is chosen[0]:
            self.summary.setText(found["summary"])
            self.details.show_rows(found["rows"])
        if found["rows"] and "status" in found["rows"][0]:
            style = {
                "pen": pyqtgraph.mkPen(line[0]),
                "symbol": line[1],
                "symbolBrush": line[0],
                "symbolPen": None,
            }
            self.plot.plot(
                range(1, len(found["rows"]) + 1),
                widths(found["rows"]),
                name=_when(run["time_s"]),
                connect="finite",
                **style,
            )

    def _restore(self) -> None:
        run = self._chosen()[0]
        if _is_confirmed(
            self,
            f"Move the machine to where it was before the {run['kind']} of {_when(run['time_s'])}?",
        ):
            self._link.ask("restore", folder=run["folder"])

    def _export(self, kind: str) -> None:
        run = self._chosen()[0]
        name = QtWidgets.QFileDialog.getSaveFileName(
            self, "Save for the logbook", f"{Path(run['folder']).name}.{kind}"
        )[0]

        def save(text: str | None = None) -> None:
            try:
                with whole_file(Path(name)) as path:
                    if text is not None:
                        path.write_text(text, encoding="utf-8", newline="")
                    elif not self.plot.grab().save(str(path), "PNG"):
                        raise OSError("it cannot be written")
            except OSError as error:
                self._link.refused.emit(f"{name} was not saved: {error.strerror or error}")

        if name and kind == "png":
            save()
        elif name:
            self._link.ask("export", save, folder=run["folder"], kind=kind)

    def draw(self, view: View) -> None:
        self._listed = view.library.get("runs", [])
        self.runs.show_rows(
            [
                {
                    "began": _when(each["time_s"]),
                    "what": each["kind"],
                    "folder": Path(each["folder"]).name,
                }
                for each in self._listed
            ]
        )
        chosen = self._chosen()
        self.restore.setEnabled(view.may_start and len(chosen) == 1)
        for kind, each in self.exports.items():
            each.setEnabled(
                view.is_connected
                and bool(chosen)
                and (kind != "html" or chosen[0]["kind"] == "tune")
            )


class SetupsTab(QtWidgets.QWidget):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self.setups, self.name = link, Table(), QtWidgets.QLineEdit()
        self.name.setPlaceholderText("a name for the present setting")
        self.save = button(
            "Save",
            lambda: link.ask(
                "save_setup", lambda _: self.name.clear(), name=self.name.text().strip()
            ),
        )
        self.go = button(
            "Go there", lambda: self._confirm("go_to_setup", "Move the machine to"), "main"
        )
        self.delete = button("Delete", lambda: self._confirm("delete_setup", "Delete"))
        self.setLayout(column(row(self.name, self.save, None, self.go, self.delete), self.setups))

    def _confirm(self, request: str, verb: str) -> None:
        name = self.setups.cells.rows[self.setups.chosen()[0]]["setup"]
        if _is_confirmed(self, f"{verb} the setup “{name}”?"):
            self._link.ask(request, name=name)

    def draw(self, view: View) -> None:
        known = view.library.get("setups", {}).items()
        self.setups.show_rows(
            [
                {"setup": name, "saved": _when(each["time_s"])} | each["knobs"]
                for name, each in known
            ]
        )
        has_one = len(self.setups.chosen()) == 1
        self.save.setEnabled(
            view.may_command and view.has_machine and bool(self.name.text().strip())
        )
        self.go.setEnabled(view.may_start and has_one)
        self.delete.setEnabled(view.may_command and has_one)


class LogTab(QtWidgets.QPlainTextEdit):
    def __init__(self) -> None:
        super().__init__()
        self.setReadOnly(True)
        self.setMaximumBlockCount(2000)
        self._last_s = 0.0

    def draw(self, view: View) -> None:
        for time_s, message in view.job.get("log", ()):
            if time_s > self._last_s:
                self.appendPlainText(f"{_when(time_s)}  {message}")
                self._last_s = time_s
