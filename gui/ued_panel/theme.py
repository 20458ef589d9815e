"""The panel's look, and the small widgets that all of it shares."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyqtgraph
from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtCore import Qt

from ued_panel.view import number

# EPICS's alarm colours. Each has its sign too, so that nothing is told by colour alone.
_LOOKS = {
    "ok": ("✓", "#1a7f37", "white"),
    "minor": ("⚠", "#ffd400", "black"),
    "major": ("✕", "#d1242f", "white"),
    "invalid": ("?", "#c000c0", "white"),
    "busy": ("▶", "#0b62c4", "white"),
    "plain": ("●", "#d5d9de", "black"),
}
MEASURED_COLOUR, PREDICTED_COLOUR, FAINT_COLOUR = "#0b62c4", "#9a5b00", "#59636e"
_STYLE = f"""
QWidget {{ font-size: 9pt; }}
QGroupBox {{ font-weight: bold; background: white; padding-top: 16px; }}
QGroupBox {{ border: 1px solid #cfd4da; border-radius: 4px; }}
QGroupBox::title {{ subcontrol-origin: padding; left: 8px; top: 4px; }}
QLabel[role="faint"] {{ color: {FAINT_COLOUR}; }}
QLabel[role="predicted"] {{ color: {PREDICTED_COLOUR}; font-style: italic; }}
QLabel[role="value"] {{ font-weight: bold; }}
QPushButton {{ padding: 3px 10px; }}
QLineEdit {{ max-height: 19px; }}
QLineEdit:disabled {{ color: {FAINT_COLOUR}; }}
QPushButton:checked {{ background: #24292f; color: white; }}
QPushButton[role="main"]:enabled {{ background: {MEASURED_COLOUR}; color: white; font-weight: bold; }}
QPushButton[role="abort"] {{ font-size: 12pt; font-weight: bold; padding: 5px 22px; }}
QPushButton[role="abort"]:enabled {{ background: #d1242f; color: white; border: none; border-radius: 4px; }}
"""


def application() -> QtWidgets.QApplication:
    if not (app := QtWidgets.QApplication.instance()):
        QtCore.QCoreApplication.setAttribute(Qt.ApplicationAttribute.AA_EnableHighDpiScaling)
        app = QtWidgets.QApplication(["ued-autotune"])
    assert isinstance(app, QtWidgets.QApplication)
    app.setStyle("Fusion")
    app.setStyleSheet(_STYLE)
    pyqtgraph.setConfigOptions(background="w", foreground="#333333", imageAxisOrder="row-major")
    return app


class Label(QtWidgets.QLabel):
    """Its text stays text, whatever it holds."""

    def __init__(self, text: str = "", role: str = "", wraps: bool = False) -> None:
        super().__init__(text)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setWordWrap(wraps)
        self.look = ""

    def show_text(self, text: str, look: str = "") -> None:
        """With a `look`, as a badge."""
        if look != self.look:
            colours = "background: {1}; color: {2};".format(*_LOOKS[look]) if look else ""
            self.setStyleSheet(
                colours and colours + "font-weight: bold; border-radius: 3px; padding: 0 6px;"
            )
            self.look = look
        self.setText(f"{_LOOKS[look][0]} {text}" if look else text)


def button(
    text: str, action: Callable[[], None], role: str = "", tip: str = ""
) -> QtWidgets.QPushButton:
    made = QtWidgets.QPushButton(text)
    made.setProperty("role", role)
    made.setToolTip(tip)
    made.clicked.connect(lambda: action())
    return made


class Choice(QtWidgets.QComboBox):
    def wheelEvent(self, event: Any) -> None:
        """Scrolling past it must not change it."""
        event.ignore()


def row(*parts: Any) -> QtWidgets.QBoxLayout:
    return _box(QtWidgets.QHBoxLayout(), parts)


def column(*parts: Any) -> QtWidgets.QBoxLayout:
    return _box(QtWidgets.QVBoxLayout(), parts)


def _box(box: QtWidgets.QBoxLayout, parts: Iterable[Any]) -> QtWidgets.QBoxLayout:
    """A part is a widget or a layout, alone or paired with its stretch; None is empty space."""
    box.setSpacing(6)
    for each in parts:
        part, stretch = each if isinstance(each, tuple) else (each, 0)
        if part is None:
            box.addStretch(1)
        elif isinstance(part, QtWidgets.QLayout):
            box.addLayout(part, stretch)
        else:
            box.addWidget(part, stretch)
    return box


def group(title: str, layout: QtWidgets.QLayout) -> QtWidgets.QGroupBox:
    box = QtWidgets.QGroupBox(title)
    box.setLayout(layout)
    return box


def plot(across: str, up: str) -> Any:
    made = pyqtgraph.PlotWidget()
    made.setMenuEnabled(False)
    made.showGrid(y=True, alpha=0.15)
    for side, text in (("bottom", across), ("left", up)):
        made.setLabel(side, text)
        made.getAxis(side).enableAutoSIPrefix(False)
    return made


class _Cells(QtCore.QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[dict[str, Any]] = []

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.rows[0]) if self.rows else 0

    def headerData(self, section: int, orientation: Any, role: int = 0) -> Any:
        is_heading = (
            role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        )
        return list(self.rows[0])[section] if is_heading and section < self.columnCount() else None

    def data(self, index: QtCore.QModelIndex, role: int = 0) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        cell = list(self.rows[index.row()].values())[index.column()]
        return number(cell) if isinstance(cell, float) else str(cell)


class Table(QtWidgets.QTableView):
    """Rows of dictionaries. Only the cells in view are ever made, however many there are."""

    def __init__(self) -> None:
        super().__init__()
        self.cells = _Cells()
        self.setModel(self.cells)
        self.setSelectionBehavior(self.SelectRows)
        self.setAlternatingRowColors(True)
        down, across = self.verticalHeader(), self.horizontalHeader()
        assert down is not None and across is not None
        down.hide()
        down.setDefaultSectionSize(QtGui.QFontMetrics(self.font()).height() + 8)
        across.setStretchLastSection(True)
        across.setResizeContentsPrecision(8)

    def show_rows(self, rows: Sequence[dict[str, Any]]) -> None:
        if repr(rows) != repr(self.cells.rows):
            self.cells.beginResetModel()
            self.cells.rows = rows
            self.cells.endResetModel()
            for index in range(self.cells.columnCount() - 1):  # the last takes what is left
                self.resizeColumnToContents(index)

    def chosen(self) -> list[int]:
        return sorted({index.row() for index in self.selectedIndexes()})
