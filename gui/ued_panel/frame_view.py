"""The live frame, and beside it what the models see of it."""

import base64
from typing import Any

import numpy as np
import pyqtgraph
from PyQt5 import QtCore, QtWidgets

from ued_autotune.core.units import Array
from ued_panel.theme import Label, column, row
from ued_panel.view import View

_COLOURS = pyqtgraph.colormap.get("magma")
_MASK_COLOUR = (70, 90, 110)
_LOWEST_COUNTS = 3.0


class FrameView(QtWidgets.QGroupBox):
    """`redraws` counts the frames that have been shown."""

    def __init__(self) -> None:
        super().__init__("Camera")
        self.canvas = pyqtgraph.GraphicsLayoutWidget()
        self.canvas.ci.setContentsMargins(0, 0, 0, 0)
        self._plot = self.canvas.addPlot(
            labels={"bottom": "x′ (mrad)", "left": "y′ (mrad)"}, enableMenu=False
        )
        self._plot.setAspectLocked()
        for side in ("bottom", "left"):
            self._plot.getAxis(side).enableAutoSIPrefix(False)
            self._plot.getAxis(side).setCacheMode(
                QtWidgets.QGraphicsItem.CacheMode.DeviceCoordinateCache
            )
        self.image = pyqtgraph.ImageItem(
            lut=np.vstack([_MASK_COLOUR, _COLOURS.getLookupTable(nPts=255)]).astype(np.uint8)
        )
        self._rings = pyqtgraph.ScatterPlotItem(size=22, brush=None, pen=pyqtgraph.mkPen("#7fdbff"))
        self._plot.addItem(self.image)
        self._plot.addItem(self._rings, ignoreBounds=True)
        self._bar = pyqtgraph.ColorBarItem(colorMap=_COLOURS, interactive=False, width=12)
        self.canvas.addItem(self._bar)
        self._labels: list[Any] = []
        self.state, self.cursor_text = (
            Label(),
            Label("Scroll to zoom; A shows all", "faint"),
        )
        self.cursor_text.setSizePolicy(QtWidgets.QSizePolicy.Ignored, QtWidgets.QSizePolicy.Fixed)
        self._insets = {"crop": _inset(), "polar": _inset()}
        captions = (
            Label("Brightest peak: close and wide", "faint"),
            Label("Polar view: radius across", "faint"),
        )
        insets = [
            (column(c, canvas), 1)
            for c, (canvas, _) in zip(captions, self._insets.values(), strict=True)
        ]
        self.setLayout(
            column((self.canvas, 1), row(self.state, (self.cursor_text, 1)), row(*insets))
        )
        self._plot.scene().sigMouseMoved.connect(self._point_at)
        self._counts: Array | None = None
        self._is_open, self._top, self.redraws = np.empty((0, 0), np.uint8), 0.0, 0
        self._pointed: tuple[float, float] | None = None

    def describe(self, site: dict[str, Any]) -> None:
        camera, binning = site["camera"], site["binning"]
        shape = camera["height_px"] // binning, camera["width_px"] // binning
        bits = np.unpackbits(np.frombuffer(base64.b64decode(site["open_pixels"]), np.uint8))
        self._is_open, self._dark = (
            bits[: shape[0] * shape[1]].reshape(shape),
            camera["offset_counts"],
        )
        self._mrad, self._axis_px = camera["pixel_urad"] / 1000, np.array(site["axis_px"])
        left, bottom = -(self._axis_px + 0.5) * self._mrad
        self._area = QtCore.QRectF(
            left, bottom, shape[1] * binning * self._mrad, shape[0] * binning * self._mrad
        )
        self._counts, self._top = None, 0.0

    def show_frame(self, values: Array) -> None:
        if np.size(values) != self._is_open.size or not self._is_open.size:
            return
        is_first, self._counts = (
            self._counts is None,
            values.view(np.uint16).reshape(self._is_open.shape),
        )
        highest = max(float(self._counts.max()) - self._dark, 30.0)
        if not self._top / 5 < highest <= 1.5 * self._top:  # so that the scale does not flicker
            self._set_top(1.5 * highest)
        self.image.setImage(
            self._shades.take(self._counts) * self._is_open, autoLevels=False, levels=None
        )
        if is_first:
            self.image.setRect(self._area)
            self._plot.autoRange(padding=0)
        self.redraws += 1

    def _set_top(self, top: float) -> None:
        self._top, ends = top, np.log10([_LOWEST_COUNTS, top])
        logs = np.log10(np.maximum(np.arange(2**16) - self._dark, _LOWEST_COUNTS))
        self._shades = np.interp(logs, ends, (1, 255)).astype(np.uint8)
        self._bar.setLevels(tuple(ends))
        self._bar.axis.setTicks([[(power, f"{10**power:g}") for power in range(1, 6)]])

    def show_scene(self, scene: dict[str, Any]) -> None:
        peaks = np.reshape(scene.get("peaks", []), (-1, 5))
        places = (
            (peaks[:, :2] - self._axis_px) * self._mrad if self._is_open.size else np.empty((0, 2))
        )
        seen = [n for n, place in enumerate(places) if self._area.contains(*place)]
        self._rings.setData(pos=places[seen])
        while len(self._labels) < len(seen):
            self._labels.append(pyqtgraph.TextItem(color="#7fdbff", anchor=(0.5, 1.45)))
            self._plot.addItem(self._labels[-1], ignoreBounds=True)
        for index, label in enumerate(self._labels):
            label.setVisible(index < len(seen))
            if index < len(seen):
                label.setText(" ".join(f"{each:.0f}" for each in peaks[seen[index], 2:]))
                label.setPos(*places[seen[index]])
        for name, (_, image) in self._insets.items():
            pixels = np.array(scene.get(name, [[0.0]]))
            image.setImage(pixels.T if name == "polar" else pixels, levels=(-0.2, 2.1))

    def draw(self, view: View) -> None:
        beam = view.beam
        if beam is None:
            trouble = view.status.get("camera_trouble", "") if view.is_connected else "disconnected"
            self.state.show_text(
                "no frame yet"
                if self._counts is None
                else f"STALE: {trouble.partition(';')[0][:48]}",
                "invalid",
            )
        else:
            self.state.show_text(
                f"{beam.status}, {view.status['rate_hz']:.0f} Hz", "ok" if beam.ok else "major"
            )
        for item in (
            self.image,
            self._rings,
            *self._labels,
            *(image for _, image in self._insets.values()),
        ):
            item.setOpacity(1.0 if beam else 0.2)
        if self._pointed and self._counts is not None and self._area.contains(*self._pointed):
            (x, y), (height, width) = self._pointed, self._counts.shape
            i = min(int((y - self._area.y()) / self._area.height() * height), height - 1)
            j = min(int((x - self._area.x()) / self._area.width() * width), width - 1)
            self.cursor_text.setText(f"{x:+.3f}, {y:+.3f} mrad: {self._counts[i, j]} counts")

    def _point_at(self, position: QtCore.QPointF) -> None:
        place = self._plot.vb.mapSceneToView(position)
        self._pointed = place.x(), place.y()


def _inset() -> tuple[Any, Any]:
    canvas, image = pyqtgraph.GraphicsLayoutWidget(), pyqtgraph.ImageItem(colorMap=_COLOURS)
    canvas.ci.setContentsMargins(0, 0, 0, 0)
    canvas.setFixedHeight(92)
    canvas.addViewBox(
        lockAspect=True, enableMouse=False, enableMenu=False, defaultPadding=0
    ).addItem(image)
    return canvas, image
