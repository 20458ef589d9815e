"""The beam's properties: each with its error, target, prediction, trend and jitter."""

import math
import time
from collections import deque
from typing import Any

import numpy as np
import pyqtgraph
from PyQt5 import QtCore, QtGui, QtWidgets

from ued_autotune.core.beam import Beam, shown
from ued_autotune.core.goal import Want
from ued_autotune.core.units import Array
from ued_autotune.service.protocol import UNITS
from ued_panel.theme import MEASURED_COLOUR, Label
from ued_panel.view import View, number

_TREND_S, _BINS = 180, 17
_HEADINGS = ("", "measured", "", "target", "predicted", "trend, to 3 min", "shot to shot", "rms")


class Sketch(QtWidgets.QWidget):
    """A line or bars, scaled to fit, with no axes."""

    def __init__(self, has_bars: bool) -> None:
        super().__init__()
        self._has_bars, self.values = has_bars, np.empty(0)
        self.setMinimumSize(70, 16)

    def show_values(self, values: Array) -> None:
        self.values = values
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter, width, height = QtGui.QPainter(self), self.width(), self.height() - 2
        painter.fillRect(self.rect(), QtGui.QColor("#f3f5f7"))
        if not np.isfinite(self.values).any():
            return
        low, high, colour = (
            np.nanmin(self.values),
            np.nanmax(self.values),
            QtGui.QColor(MEASURED_COLOUR),
        )
        if self._has_bars:
            step = width / len(self.values)
            for index, tall in enumerate((self.values * height / high).tolist()):
                painter.fillRect(
                    QtCore.QRectF(index * step, height + 2 - tall, step - 1, tall), colour
                )
        else:
            ys = 1 + height * (high - self.values + 1e-30) / (high - low + 2e-30)
            painter.setPen(colour)
            xs = width * (1 - np.arange(len(ys))[::-1] / max(len(ys), 30))
            painter.drawPath(pyqtgraph.arrayToQPath(xs, ys, connect="finite"))


class PropertyRow:
    def __init__(self, name: str) -> None:
        self.name, self.history = name, deque[float](maxlen=_TREND_S)
        self.value, self.target, self.predicted = (
            Label(role="value"),
            Label(),
            Label(role="predicted"),
        )
        self.trend, self.histogram, self.jitter = Sketch(False), Sketch(True), Label(role="faint")
        title = Label(name.rpartition("_")[0].replace("_", " ").capitalize())
        unit = Label(UNITS[name].replace("urad", "µrad") or "rel.", "faint")
        self.widgets = (
            title,
            self.value,
            unit,
            self.target,
            self.predicted,
            self.trend,
            self.histogram,
            self.jitter,
        )

    def draw(self, view: View, beam: Beam | None, is_new_second: bool) -> None:
        if beam is None:
            self.value.show_text("stale" if view.is_connected else "disconnected", "invalid")
        else:
            self.value.show_text(beam.text(self.name), "" if beam.ok else "major")
        wants = [
            Want(*each)
            for each in view.job.get("goal", {}).get("wants", ())
            if each[0] == self.name
        ]
        target = str(wants[0]).partition("= ")[2] if wants else ""
        if wants and wants[0].kind in ("value", "range") and beam and beam.ok:
            target += " ✓" if wants[0].low <= getattr(beam, self.name) <= wants[0].high else " ✕"
        if view.job.get("job") == "hold" and (held := view.job["progress"].get("target")) and wants:
            target = f"hold {number(held[self.name], 4)}"
        self.target.setText(target)
        predicted = view.outlook.get("predicted", {}).get(self.name)
        self.predicted.setText(
            "" if predicted is None else f"≈ {predicted:{'.1f' if 'urad' in self.name else '.4g'}}"
        )
        if is_new_second:
            self.history.append(getattr(beam, self.name) if beam else math.nan)
            self.trend.show_values(np.array(self.history))
        if not (beam and beam.ok) or beam.is_bound(self.name):
            self.show_shots(np.empty(0))

    def show_shots(self, values: Array) -> None:
        values = values[np.isfinite(values)]
        has_enough = len(values) > 2
        self.histogram.show_values(np.histogram(values, _BINS)[0] if has_enough else np.empty(0))
        self.jitter.setText(number(float(values.std(ddof=1)), 2) if has_enough else "")


class BeamView(QtWidgets.QGroupBox):
    def __init__(self) -> None:
        super().__init__("Beam")
        self._grid, self.rows, self._second = (
            QtWidgets.QGridLayout(self),
            dict[str, PropertyRow](),
            0,
        )
        self._grid.setVerticalSpacing(2)
        for index, (heading, width) in enumerate(
            zip(_HEADINGS, (90, 150, 34, 110, 76, 0, 0, 52), strict=True)
        ):
            self._grid.addWidget(Label(heading, "faint"), 0, index)
            self._grid.setColumnMinimumWidth(index, width)
            self._grid.setColumnStretch(index, int(not width))

    def describe(self, view: View) -> None:
        for old in self.rows.values():
            for widget in old.widgets:
                widget.deleteLater()
        self.rows = {name: PropertyRow(name) for name in shown(view.width_name)}
        for index, each in enumerate(self.rows.values(), 1):
            for place, widget in enumerate(each.widgets):
                self._grid.addWidget(widget, index, place)

    def draw(self, view: View) -> None:
        beam, before, self._second = view.beam, self._second, int(time.monotonic())
        for each in self.rows.values():
            each.draw(view, beam, self._second != before)

    def show_shots(self, values: Array) -> None:
        columns = dict(
            zip(UNITS, np.reshape(values, (-1, len(UNITS))).T.astype(float), strict=True)
        )
        for name, each in self.rows.items():
            each.show_shots(columns[name])
