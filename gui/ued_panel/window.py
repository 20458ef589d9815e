"""The window: it collects the daemon's news, and has each part draw itself."""

import time
from typing import Any

from PyQt5 import QtCore, QtWidgets

from ued_panel.beam_view import BeamView
from ued_panel.curves import Curve
from ued_panel.frame_view import FrameView
from ued_panel.goal_view import GoalView
from ued_panel.header import Header
from ued_panel.knobs_view import KnobsView
from ued_panel.link import Link
from ued_panel.records_tabs import LogTab, RunsTab, SetupsTab
from ued_panel.scans_tab import ScansTab
from ued_panel.theme import column, row
from ued_panel.view import View

_TICK_MS, _DRAW_EVERY_S = 8, 0.25


class Window(QtWidgets.QMainWindow):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self.setWindowTitle("ued-autotune")
        self._link, self.view, self._drawn_s = link, View(), 0.0
        self.header, self.frame, self.beam = Header(link), FrameView(), BeamView()
        self.goal, self.convergence = GoalView(link, self.view), Curve("Progress", "settings")
        self.knobs, self.scans = KnobsView(link, self.goal.lock), ScansTab(link, self.view)
        self.runs, self.setups, self.log = RunsTab(link, self.view), SetupsTab(link), LogTab()
        self.goal.setMinimumWidth(260)
        right, self._halves = QtWidgets.QWidget(), QtWidgets.QSplitter()
        right.setLayout(
            layout := column(self.beam, row(self.knobs, (self.goal, 1)), (self.convergence, 1))
        )
        layout.setContentsMargins(0, 0, 0, 0)
        self._halves.setContentsMargins(6, 6, 6, 6)
        self._halves.setChildrenCollapsible(False)
        for half in (self.frame, right):
            self._halves.addWidget(half)
        self._halves.setSizes([520, 830])
        self.tabs = QtWidgets.QTabWidget()
        titles = "Operate", "Scans and retraining", "Past runs", "Setups", "Log"
        for title, tab in zip(
            titles, (self._halves, self.scans, self.runs, self.setups, self.log), strict=True
        ):
            self.tabs.addTab(tab, title)
        self.setCentralWidget(whole := QtWidgets.QWidget())
        whole.setLayout(column(self.header, (self.tabs, 1)))

        self._settings = QtCore.QSettings("ued-autotune", "panel")
        self.resize(1350, 700)
        self.restoreGeometry(self._settings.value("geometry", QtCore.QByteArray()))
        self._halves.restoreState(self._settings.value("halves", QtCore.QByteArray()))
        self._timer = QtCore.QTimer(self)
        self._timer.timeout.connect(self._tick)
        self._timer.start(_TICK_MS)
        self.tabs.currentChanged.connect(lambda _: self._draw())
        self._draw()

    def _tick(self) -> None:
        news, view = self._link.news(), self.view
        if news.get("SITE", view.site) != view.site:
            view.site = news["SITE"]
            self.frame.describe(view.site)
            for part in (self.beam, self.knobs, self.scans):
                part.describe(view)
        view.status, view.job = news.get("STATUS", view.status), news.get("JOB", view.job)
        view.library = news.get("LIBRARY", view.library)
        for name, show in (
            ("FRAME", self.frame.show_frame),
            ("SCENE", self.frame.show_scene),
            ("RECENT", self.beam.show_shots),
        ):
            if name in news and self.tabs.currentIndex() == 0:
                show(news[name])
        if news.keys() & {"STATUS", "JOB"} or time.monotonic() - self._drawn_s > _DRAW_EVERY_S:
            self._draw()

    def _draw(self) -> None:
        view, self._drawn_s = self.view, time.monotonic()
        view.is_connected = self._link.is_connected and bool(view.site and view.status and view.job)
        view.is_watching_only = self._link.is_watching_only
        parts: list[Any] = [
            self.header,
            self.frame,
            self.beam,
            self.knobs,
            self.goal,
            self.convergence,
            self.log,
        ]
        for part in parts + [
            each
            for each in (self.scans, self.runs, self.setups)
            if each is self.tabs.currentWidget()
        ]:
            part.draw(view)

    def closeEvent(self, event: Any) -> None:
        self._timer.stop()
        self._settings.setValue("geometry", self.saveGeometry())
        self._settings.setValue("halves", self._halves.saveState())
        self._settings.sync()
        super().closeEvent(event)
