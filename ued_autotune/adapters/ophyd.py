"""The daemon as an ophyd device, for bluesky plans. The daemon stays the one writer."""

import threading
from typing import Any

from ophyd import Component, Device, EpicsSignal, EpicsSignalRO, Kind, Signal
from ophyd.status import DeviceStatus

from ued_autotune.core.beam import STATUSES
from ued_autotune.core.errors import MachineError
from ued_autotune.core.loopback import prepare_client
from ued_autotune.core.site import SiteLike, load_site
from ued_autotune.service.protocol import SHOT_FIELDS, pv_prefix

_SHOT_TIMEOUT_S = 5.0
_SHOTS_IN_FLIGHT = 3  # the last that was published, one being diagnosed, and one being exposed

_Shot: Any = type(
    "_Shot",
    (Device,),
    {name: Component(Signal, value="" if name == "status" else 0.0) for name in SHOT_FIELDS},
)


class UedBeam(_Shot):
    """Triggering it takes a new shot's properties, all from one frame. Setting it tunes to a goal.

    RE(count([beam], 100))
    RE(mv(beam, "brightest energy_mev=3.0"))
    """

    shot = Component(EpicsSignalRO, "BEAM:SHOT", kind=Kind.omitted)
    mode = Component(EpicsSignal, "MODE", string=True, kind=Kind.config)
    goal = Component(EpicsSignal, "GOAL", string=True, put_complete=True, kind=Kind.config)
    start = Component(EpicsSignal, "START", put_complete=True, kind=Kind.omitted)
    revert = Component(EpicsSignal, "REVERT", kind=Kind.omitted)
    outcome = Component(EpicsSignalRO, "OUTCOME", string=True, kind=Kind.omitted)
    reason = Component(EpicsSignalRO, "REASON", string=True, kind=Kind.omitted)

    @classmethod
    def of(cls, site: SiteLike = None, name: str = "beam") -> UedBeam:
        """Call it before any other EPICS use, or list the daemon in EPICS_CA_ADDR_LIST yourself."""
        prepare_client(site := load_site(site))
        return cls(pv_prefix(site), name=name)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._awaited: tuple[DeviceStatus, int] | None = None
        self._is_tuning = False
        self.shot.subscribe(self._on_shot, run=False)

    def trigger(self) -> DeviceStatus:
        self._awaited = (status := DeviceStatus(self, timeout=_SHOT_TIMEOUT_S)), _SHOTS_IN_FLIGHT
        return status

    def _on_shot(self, value: Any, timestamp: float, **_: Any) -> None:
        if self._awaited is None:
            return
        status, left = self._awaited
        self._awaited = (status, left - 1) if left > 1 else None
        if left == 1 and not status.done:
            for name, each in zip(SHOT_FIELDS, value.tolist(), strict=True):
                getattr(self, name).put(
                    STATUSES[int(each)] if name == "status" else each, timestamp=timestamp
                )
            status.set_finished()

    def set(self, goal: str) -> DeviceStatus:
        status = DeviceStatus(self)

        def tune() -> None:
            try:
                self.goal.set(goal).wait(_SHOT_TIMEOUT_S)
                if self.goal.get(use_monitor=False) == goal:
                    self._is_tuning = True
                    self.start.set("Go", timeout=None).wait()
                    if self.outcome.get(use_monitor=False) == "reached":
                        return status.set_finished()
                raise MachineError(self.reason.get(use_monitor=False))
            except Exception as error:
                status.set_exception(error)
            finally:
                self._is_tuning = False

        threading.Thread(target=tune, daemon=True).start()
        return status

    def stop(self, *, success: bool = False) -> None:
        """A plan that is aborted puts the machine back."""
        if self._is_tuning and not success:
            self.revert.put("Go")
