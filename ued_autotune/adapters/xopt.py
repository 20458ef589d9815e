"""Xopt on our guard and diagnostics, and our tuner as one of Xopt's generators."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

from pydantic import Field, PrivateAttr
from xopt import VOCS, Evaluator, Generator

from ued_autotune.client.session import Session
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import Goal, goal_words
from ued_autotune.core.history import Visit
from ued_autotune.core.paths import Limits
from ued_autotune.core.site import Site, SiteLike, load_site
from ued_autotune.diagnostics.pooling import combined
from ued_autotune.tuning.decisions import Finish, Measure
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.tuner import Tuner
from ued_models.gts.model import GtsModel


def vocs(site: SiteLike = None) -> VOCS:
    """Every tuned knob within its limits, and the least peak width."""
    site = load_site(site)
    variables = {name: list(site.knobs[name].limits) for name in site.tuned_knobs}
    return VOCS(variables=variables, objectives={f"{site.camera.width_name}_urad": "MINIMIZE"})


def evaluator(session: Session, frames: int = 60) -> Evaluator:
    """Moves through the guard, and gives the beam's columns, `frames`, and the knobs that it left alone.

    Use it inside `session.control()`, so that a failure puts the starting setting back.
    """

    def evaluate(knobs: Mapping[str, float]) -> dict[str, Any]:
        setting = session.move({name: float(value) for name, value in knobs.items()})
        others = {name: value for name, value in setting.items() if name not in knobs}
        return others | session.measure(frames).as_dict() | {"frames": frames}

    return Evaluator(function=evaluate)


class TunerGenerator(Generator):
    """Evaluate the starting setting first, and step until `is_done`. `ending` then says how it went.

    It needs the columns of `evaluator`. Knobs that the VOCS leaves out are locked.
    """

    name: ClassVar[str] = "ued_autotune"
    supports_single_objective: bool = True
    supports_no_objective: bool = True
    site_file: str | None = Field(None, description="by default, the default site")
    goal: str = Field("", description='such as "brightest energy_mev=3.05"')
    max_settings: int = 30
    _tuner: Tuner | None = PrivateAttr(None)
    _visits: list[Visit] = PrivateAttr(default_factory=list)
    _next: Measure = PrivateAttr(Measure({}, 0, "start", {}))
    _ending: Finish | None = PrivateAttr(None)

    @property
    def is_done(self) -> bool:
        return self._ending is not None

    @property
    def ending(self) -> Finish | None:
        return self._ending

    def add_data(self, new_data: Any) -> None:
        super().add_data(new_data)
        for row in new_data.to_dict("records"):
            self._add(row)

    def _add(self, row: dict[str, Any]) -> None:
        site, visits = load_site(self.site_file), self._visits
        needed = [*site.knobs, *(each.name for each in fields(Beam)), "frames"]
        if missing := [name for name in needed if name not in row]:
            raise InputError(
                f"the data lack {missing[0]}; use ued_autotune.adapters.xopt.evaluator"
            )
        knobs, frames = {name: float(row[name]) for name in site.knobs}, int(row["frames"])
        beam = Beam(**{each.name: row[each.name] for each in fields(Beam)})
        if visits and visits[-1].knobs == knobs:
            visits[-1].beam = combined(visits[-1].beam, visits[-1].frames, beam, frames)
            visits[-1].frames += frames
        else:
            details = self._next.stage, self._next.scanned_knob, self._next.predicted
            visits.append(Visit(knobs, beam, frames, math.nan, *details))
        if self._tuner is None:
            gts, goal = GtsModel(site), self._goal(site)
            self._tuner = Tuner(
                MachineModel(gts),
                goal,
                visits[0],
                self.max_settings,
                Limits(site, knobs, gts.beam_at),
            )
        decision = self._tuner.decide(visits)
        if isinstance(decision, Finish):
            self._ending, self._next = decision, self._next._replace(knobs=knobs)
        else:
            self._next = decision

    def _goal(self, site: Site) -> Goal:
        preset, wishes, lock = goal_words(self.goal)
        domains = {name: tuple(each.domain) for name, each in self.vocs.variables.items()}
        narrowed = {
            k: ends
            for k, ends in domains.items()
            if k not in site.knobs or ends != site.knobs[k].limits
        }
        return Goal.of(
            site,
            narrowed | wishes,
            preset,
            lock + [k for k in site.tuned_knobs if k not in domains],
        )

    def generate(self, n_candidates: int = 1) -> list[dict[str, float]]:
        """Once it is done, the final setting again."""
        if not self._next.knobs:
            raise InputError("evaluate the machine's present setting first, with `evaluate_data`")
        return [{name: self._next.knobs[name] for name in self.vocs.variable_names}]
