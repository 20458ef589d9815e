"""Posting the daemon's news: each shot and change of state at once, the rest at a display's pace."""

import asyncio
import base64
import dataclasses
import json
import time
from collections import deque
from operator import attrgetter
from typing import Any

import numpy as np

from ued_autotune.core.beam import STATUSES, Beam
from ued_autotune.core.history import Shot
from ued_autotune.core.site import Site
from ued_autotune.core.soft_pvs import INVALID, MAJOR, MINOR, NO_ALARM, is_watched, post, stamp
from ued_autotune.core.units import Array
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.physics.diffraction.detector import open_pixels
from ued_autotune.service.controller import Controller
from ued_autotune.service.feed import Feed
from ued_autotune.service.operators import Operators
from ued_autotune.service.protocol import FLAGS, RECENT_SHOTS, UNITS
from ued_autotune.service.pvs import preview_binning
from ued_autotune.service.retraining import Retraining
from ued_autotune.service.states import State
from ued_autotune.service.watch import Watch
from ued_autotune.tuning.due import std_due

_STATUS_EVERY_S, _PREVIEW_EVERY_S = 0.2, 1 / 32
_BREATH_S = 0.002  # between the parts of a status, so that no shot waits for all of them
_PREVIEW_PIXELS_PER_S = 12 * 2**20
_POOLED_SHOTS, _POOLED_S = 60, 2.0
_values_of = attrgetter(*UNITS)
_STATE_ALARMS = {State.NO_PERMIT: MAJOR, State.NO_BEAM: MINOR, State.PAUSED: MINOR}
_ROW_COLUMNS = (
    "setting",
    "stage",
    "status",
    "peak_width_urad",
    "peak_width_x_urad_err",
    "coarse_width_urad",
)


@dataclasses.dataclass
class Publisher:
    site: Site
    pvs: dict[str, Any]
    feed: Feed
    watch: Watch
    operators: Operators
    controller: Controller
    retraining: Retraining

    def __post_init__(self) -> None:
        self._per_shot = [self.pvs[f"BEAM:{name}{end}"] for end in ("", "_err") for name in UNITS]
        self._recent, self._recorded = np.empty((RECENT_SHOTS, len(UNITS))), 0

    async def run(self) -> None:
        loop, has_shots, has_news = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
        shots: deque[Shot] = deque(maxlen=64)

        def on_shot(shot: Shot) -> None:
            shots.append(shot)
            if len(shots) == 1:  # otherwise it is already being woken
                loop.call_soon_threadsafe(has_shots.set)

        async def post_shots() -> None:
            while await has_shots.wait():
                has_shots.clear()
                while shots:
                    await self._post_shot(shots.popleft())

        async def post_news() -> None:
            while await has_news.wait():
                has_news.clear()
                await self._post_state()
                await asyncio.sleep(0.01)

        def on_change() -> None:
            loop.call_soon_threadsafe(has_news.set)

        self.feed.on_shot, self.operators.on_change = on_shot, on_change
        has_news.set()
        await post(self.pvs["VIEW:SITE"], json.dumps(self._description()))
        try:
            await asyncio.gather(
                post_shots(), post_news(), self._post_status(), self._post_previews()
            )
        finally:
            self.feed.on_shot, self.operators.on_change = lambda shot: None, lambda: None

    async def _post_shot(self, shot: Shot) -> None:
        (frame, beam), pvs, when = shot, self.pvs, stamp(shot.frame.time_s)
        values = [*_values_of(beam), *map(beam.error, UNITS)]
        flags = {name: getattr(beam, name) for name in FLAGS}
        for pv, value in zip(self._per_shot, values, strict=True):
            await post(pv, value, when, NO_ALARM if value == value else INVALID)
        for name, flag in (flags | {"pump_on": frame.pump_on}).items():
            await post(pvs[f"BEAM:{name}"], "Yes" if flag else "No", when)
        await post(pvs["BEAM:status"], beam.status, when, NO_ALARM if beam.ok else MAJOR)
        await post(pvs["BEAM:frame"], frame.number, when)
        head = frame.number, frame.time_s, STATUSES.index(beam.status), frame.pump_on
        await post(pvs["BEAM:SHOT"], np.array([*head, *values, *flags.values()]), when)
        if beam.ok:
            self._recent[self._recorded % RECENT_SHOTS] = values[: len(UNITS)]
            self._recorded += 1

    async def _post_state(self) -> None:
        now, controller = self.operators.snapshot(), self.controller
        await post(self.pvs["OUTCOME"], controller.outcome)
        await post(self.pvs["REASON"], now["reason"][:1000])
        await post(self.pvs["JOB"], now["job"].encode("ascii", "replace").decode()[:39])
        await post(
            self.pvs["STATE"],
            now["state"].value,
            severity=_STATE_ALARMS.get(now["state"], NO_ALARM),
        )
        await post(self.pvs["MODE"], now["mode"])
        await post(self.pvs["GOAL"], controller.goal_text)
        shown = (*_ROW_COLUMNS, *self.site.knobs)
        now["progress"] = {
            key: [{k: row[k] for k in shown if k in row} for row in value]
            if isinstance(value, list)
            else value
            for key, value in now["progress"].items()
        }
        goal: dict[str, Any] = {"text": controller.goal_text, "locked": controller.goal.locked}
        goal |= {"wants": [dataclasses.astuple(want) for want in controller.goal.wants]}
        await post(
            self.pvs["VIEW:JOB"], json.dumps(now | {"goal": goal, "outcome": controller.outcome})
        )

    async def _post_status(self) -> None:
        feed, pvs, beat, catalogue = self.feed, self.pvs, 0, None
        while True:
            beam = await self._post_recent_shots()
            await asyncio.sleep(_BREATH_S)
            due = self.watch.due + (std_due(beam.status) if beam else [])
            rate_hz = 1 / feed.period_s if beam and feed.period_s else 0.0
            beat += 1
            for name, value in (
                ("FRAMES", feed.frames),
                ("SKIPPED", feed.skipped),
                ("HEARTBEAT", beat // 5),
            ):
                await post(pvs[name], value % 2**31)
            await post(pvs["RATE"], round(rate_hz, 1))
            await post(pvs["RETRAIN_DUE"], ". ".join(due), severity=MINOR if due else NO_ALARM)
            status = self.watch.machine() | {
                "beat": beat,
                "beam": beam and {k.name: getattr(beam, k.name) for k in dataclasses.fields(beam)},
                "camera_trouble": "" if beam else feed.trouble or "frames have stopped",
                "notices": [*due, *filter(None, (self.watch.file_trouble, feed.recorder.trouble))],
                "rate_hz": rate_hz,
                "skipped": feed.skipped,
                "is_simulation": self.watch.is_simulation,
                "retraining": self.retraining.status,
            }
            await post(pvs["VIEW:STATUS"], json.dumps(status))
            if catalogue is not (catalogue := self.watch.catalogue):
                await post(pvs["VIEW:LIBRARY"], json.dumps(catalogue))
            await asyncio.sleep(_STATUS_EVERY_S)

    async def _post_recent_shots(self) -> Beam | None:
        """Returns their mean beam, or None when frames have stopped."""
        count = int(np.clip(_POOLED_S / (self.feed.period_s + 1e-9), 1, _POOLED_SHOTS))
        if not (self.feed.is_live and (beams := list(self.feed.recent)[-count:])):
            self._recorded = 0
            for name, pv in self.pvs.items():
                if name.startswith(("BEAM:", "JITTER:")) and pv.alarm.severity != INVALID:
                    await post(pv, pv.value, severity=INVALID)
            return None
        beam = pooled(beams)
        await asyncio.sleep(_BREATH_S)
        if not beam.ok:
            self._recorded = 0
        recent = self._recent[: self._recorded].copy()
        jitters = recent.std(axis=0, ddof=1) if len(recent) > 2 else np.full(len(UNITS), np.nan)
        for name, jitter in zip(UNITS, jitters.tolist(), strict=True):
            await post(
                self.pvs[f"JITTER:{name}"],
                jitter,
                stamp(),
                NO_ALARM if jitter == jitter else INVALID,
            )
        await post(self.pvs["VIEW:RECENT"], recent.astype(np.float32).ravel(), stamp())
        return beam

    async def _post_previews(self) -> None:
        pv, shown, scene, due_s = self.pvs["VIEW:FRAME"], None, None, 0.0
        every_s = max(_PREVIEW_EVERY_S, pv.max_length / _PREVIEW_PIXELS_PER_S)
        while True:
            due_s = max(due_s + every_s, time.monotonic())
            await asyncio.sleep(due_s - time.monotonic())
            self.feed.wants_scene = is_watched(self.pvs["VIEW:SCENE"])
            if (shot := self.feed.latest) and shot is not shown and is_watched(pv):
                shown = shot
                await post(pv, self._preview(shot.frame.pixels), stamp(shot.frame.time_s))
            if scene is not (scene := self.feed.scene):
                parts = scene._asdict().items() if scene else ()
                await post(
                    self.pvs["VIEW:SCENE"],
                    json.dumps({k: np.round(v, 2).tolist() for k, v in parts}),
                )

    def _preview(self, pixels: Array) -> Array:
        """Each bin's highest count, as the unsigned 16 bits that Channel Access calls signed."""
        step = preview_binning(self.site)
        height, width = (side // step * step for side in pixels.shape)
        parts = (pixels[i:height:step, j:width:step] for i in range(step) for j in range(step))
        highest = np.array(next(parts))
        for part in parts:
            np.maximum(highest, part, out=highest)
        counts = (
            highest
            if highest.dtype == np.uint16
            else highest.astype(float).clip(0, 65535).astype(np.uint16)
        )
        return counts.view(np.int16).ravel()

    def _description(self) -> dict[str, Any]:
        site, fields = self.site, {"unit", "limits", "tolerance"}
        return {
            "name": site.name,
            "mode": site.mode,
            "knobs": {name: spec.model_dump(include=fields) for name, spec in site.knobs.items()},
            "camera": site.camera.model_dump(exclude={"pixel_maps"}),
            "binning": preview_binning(site),
            "axis_px": site.camera.axis_px,
            "open_pixels": base64.b64encode(
                np.packbits(self._preview(open_pixels(site.camera))).tobytes()
            ).decode(),
        }
