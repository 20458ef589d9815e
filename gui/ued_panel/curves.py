"""Peak width against setting or knob, drawn as the points come."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph
from PyQt5 import QtWidgets

from ued_panel.theme import MEASURED_COLOUR, plot, row
from ued_panel.view import View

_SYMBOLS = {
    "start": "s",
    "search": "x",
    "predict": "o",
    "reference": "star",
    "scan": "t1",
    "confirm": "d",
    "return": "+",
}


def widths(rows: Sequence[dict[str, Any]]) -> Any:
    """Merged peaks still have a coarse one."""
    found = np.array(
        [[each.get(k, np.nan) for k in ("peak_width_urad", "coarse_width_urad")] for each in rows]
    )
    return np.where(np.isnan(found[:, 0]), found[:, 1], found[:, 0]) if rows else np.empty(0)


class Curve(QtWidgets.QGroupBox):
    """The tuning run or the scan that is under way, or was last."""

    def __init__(self, title: str, key: str) -> None:
        super().__init__(title)
        self._title, self._key, self.rows = title, key, list[dict[str, Any]]()
        self._plot = plot("setting", "µrad")
        self._plot.setMinimumHeight(70)
        self._line = self._plot.plot(
            pen=pyqtgraph.mkPen("#aab1b9"),
            symbolSize=9,
            symbolBrush=MEASURED_COLOUR,
            symbolPen=None,
        )
        self.setLayout(layout := row(self._plot))
        layout.setContentsMargins(6, 6, 6, 2)

    def draw(self, view: View) -> None:
        progress = view.job.get("progress", {})
        rows = progress.get(self._key) or progress.get("points")
        if not rows or rows is self.rows:
            return
        self.rows, knob = rows, progress.get("knob")
        xs = [each[knob] for each in rows] if knob else np.arange(1, len(rows) + 1)
        symbols = [_SYMBOLS.get(each.get("stage"), "o") for each in rows]
        self._line.setData(xs, widths(rows), symbol=symbols, connect="finite")
        self._plot.setLabel(
            "bottom", html.escape(knob or "setting (■ start, ● predicted, ▲ scan, ◆ confirmed)")
        )
        self._plot.getAxis("bottom").setTicks(
            None if knob or len(rows) > 30 else [[(x, str(x)) for x in xs]]
        )
        self.setTitle(f"{self._title}: {view.width_name.replace('_', ' ')}")
        self._plot.setYRange(0, 1.1 * np.fmax.reduce([1.0, *widths(rows)]), padding=0)
        self._plot.enableAutoRange("x")
