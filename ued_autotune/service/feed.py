"""Every frame, diagnosed as it comes, for the PVs, the records and the job."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress

from ued_autotune.archive.shot_records import Recorder
from ued_autotune.archive.site_data import data_folder
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import NoFrameError, UedError
from ued_autotune.core.history import Shot
from ued_autotune.core.site import Site
from ued_autotune.diagnostics.choice import diagnoser_for
from ued_autotune.diagnostics.scene import Scene
from ued_autotune.machine.camera import FRAME_TIMEOUT_S, OLD_FRAMES, free_running
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.service.protocol import RECENT_SHOTS

_STALE_AFTER_S, _RETRY_S, _SLICE_S, _SCENE_EVERY_S = 1.0, 0.3, 0.02, 0.1


class Feed:
    """`skipped` counts the camera's numbers that were never diagnosed. `trouble` says why none come."""

    def __init__(self, site: Site, machine: EpicsMachine) -> None:
        self._machine, self.diagnoser = machine, diagnoser_for(site)
        self.recorder = Recorder(data_folder(site) / "shots", site.daemon.records_mb)
        self.on_shot: Callable[[Shot], None] = lambda shot: None
        self.charge_pc: float | None = None
        self.wants_scene = False
        self.scene: Scene | None = None
        self.latest: Shot | None = None
        self.recent: deque[Beam] = deque(maxlen=RECENT_SHOTS)
        self.frames, self.skipped, self.trouble = 0, 0, "no frame yet"
        self._taps: list[queue.Queue[Shot]] = []
        self._seen_s, self._scene_s, self.period_s = -math.inf, 0.0, 0.0
        self.stopping = threading.Event()

    @property
    def is_live(self) -> bool:
        return time.monotonic() - self._seen_s < max(_STALE_AFTER_S, 3 * self.period_s)

    def run(self) -> None:
        with closing(self.recorder):
            while not self.stopping.is_set():
                try:
                    self._follow_camera()
                except (
                    UedError,
                    ArithmeticError,
                    ValueError,
                ) as error:  # one odd frame must not end it
                    self.trouble = str(error)
                    self.stopping.wait(_RETRY_S)

    def _follow_camera(self) -> None:
        machine, triggers = self._machine, self._machine.may_trigger
        source = (
            machine.frames() if triggers else free_running(machine.channels, machine.camera, skip=1)
        )
        with closing(source) as frames:
            for frame in frames:
                now_s = time.monotonic()
                if self.wants_scene and now_s - self._scene_s > _SCENE_EVERY_S:
                    beam, self.scene = self.diagnoser.with_scene(frame.pixels, self.charge_pc)
                    self._scene_s = now_s
                else:
                    beam = self.diagnoser.follow(frame.pixels, self.charge_pc)
                self._pass_on(Shot(frame, beam), now_s)
                if self.stopping.is_set() or triggers != machine.may_trigger:
                    return

    def _pass_on(self, shot: Shot, now_s: float) -> None:
        if self.latest:
            self.skipped += max(shot.frame.number - self.latest.frame.number - 1, 0)
        if not self.is_live:
            self.recent.clear()
        if (gap_s := now_s - self._seen_s) < FRAME_TIMEOUT_S:
            self.period_s += max(0.02, min(self.period_s, 0.5)) * (gap_s - self.period_s)
        self.latest, self._seen_s, self.frames, self.trouble = shot, now_s, self.frames + 1, ""
        self.on_shot(shot)
        self.recent.append(shot.beam)
        for tap in self._taps:
            with suppress(queue.Full):
                tap.put_nowait(shot)
        self.recorder.add(shot)

    def shots(self, checkpoint: Callable[[], None]) -> Generator[Shot]:
        """Shots whose exposure began after this call, by the camera's own clock."""
        channels, camera = self._machine.channels, self._machine.camera
        tap: queue.Queue[Shot] = queue.Queue(camera.queued)
        stamped = camera.data if channels.missing([camera.number]) else camera.number
        latest_s, old, waited_s = channels.read([stamped])[0]["timestamp"], OLD_FRAMES, 0.0
        self._taps = [*self._taps, tap]
        try:
            while waited_s < FRAME_TIMEOUT_S:
                try:
                    shot = tap.get(timeout=_SLICE_S)
                except queue.Empty:
                    waited_s += _SLICE_S
                    checkpoint()
                    continue
                if shot.frame.time_s >= latest_s:
                    old, waited_s = old - 1, 0.0
                    if old < 0:
                        yield shot
            raise NoFrameError(
                self.trouble or f"no new frame on {camera.data} for {FRAME_TIMEOUT_S:g} s"
            )
        finally:
            self._taps = [each for each in self._taps if each is not tap]
