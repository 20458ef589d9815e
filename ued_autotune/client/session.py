"""`connect`: a site's machine, for scripts and commands alike."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import Goal, Wish
from ued_autotune.core.history import Run
from ued_autotune.core.site import SiteLike, load_site, revised
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.machine.lock import sole_writer

_PATIENCE_S = 5.0


class Session:
    """Connects to every PV when it is made. The models are loaded when they are first needed."""

    def __init__(self, site: SiteLike = None, *, prefix: str | None = None) -> None:
        self.site = revised(load_site(site), prefix=prefix)
        self._machine = EpicsMachine(self.site)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._machine.close()

    def knobs(self) -> dict[str, float]:
        """The readbacks, read afresh."""
        return self._machine.readbacks()

    def measure(self, frames: int = 20) -> Beam:
        """The mean beam of so many fresh shots. Nothing is written."""
        from ued_autotune.client.diagnosis import diagnoser_for
        from ued_autotune.diagnostics.pooling import pooled
        from ued_autotune.procedures.measure import take_shots

        if frames < 1:
            raise InputError("frames must be at least 1")
        return pooled(take_shots(self._machine, diagnoser_for(self.site), frames, _PATIENCE_S)[0])

    def tune(
        self,
        goal: Goal | None = None,
        *,
        preset: str | None = None,
        lock: Iterable[str] = (),
        max_settings: int = 30,
        out: str | PathLike[str] | None = None,
        tell: Callable[[str], None] = lambda message: None,
        **wishes: Wish,
    ) -> Run:
        """Tune to `goal`, or to the default goal as changed by the preset, locks and keywords."""
        from ued_autotune.client.diagnosis import diagnoser_for
        from ued_autotune.procedures.tune import Tuning
        from ued_models.gts.model import GtsModel

        lock = tuple(lock)
        if goal and (wishes or preset or lock):
            raise InputError("give a goal, or else keywords, a preset and locks")
        goal = goal or Goal.of(self.site, wishes, preset, lock)
        with sole_writer(self.site):
            models = diagnoser_for(self.site), GtsModel(self.site)
            return Tuning(self._machine, *models, goal, max_settings, tell).execute(
                Path(out) if out else None
            )

    def restore(self, run: str | PathLike[str]) -> dict[str, float]:
        """Go back to the setting at which the run in this folder started."""
        from ued_autotune.procedures.restore import restore_start

        with sole_writer(self.site):
            return restore_start(self.site, self._machine, Path(run))


connect = Session


def tune(site: SiteLike = None, *, prefix: str | None = None, **options: Any) -> Run:
    """Connect, tune and disconnect. The options are those of `Session.tune`."""
    with connect(site, prefix=prefix) as session:
        return session.tune(**options)
