"""The way from one setting to another, and the limits that hold along it."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import RefusedError, unknown_name
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.site import Site

type Predict = Callable[[Knobs], Mapping[str, float]]


def steps_between(
    site: Site, here: Knobs, target: Knobs, again: Collection[str] = ()
) -> list[dict[str, float]]:
    """Each step has the knobs to write. Those in `again` are written even if they seem to be there."""
    turn = {name: site.knobs[name].turning_point(here[name], to) for name, to in target.items()}
    legs = [turn, dict(target)]
    if site.limits.charge_pc_per_mm2 and (charge := site.knob_for(CHARGE) or "") in target:
        # The spot must not shrink under a charge that is still on its way down, nor the reverse.
        is_falling = (target[charge] - here[charge]) * site.knobs[charge].scale < 0
        own = [{charge: leg.pop(charge)} for leg in legs]
        legs = own + legs if is_falling else legs + own
    steps, at, again = [], dict(here), set(again)
    for leg in legs:
        moving = [name for name in leg if leg[name] != at[name] or name in again]
        sizes = [abs(leg[name] - at[name]) / site.knobs[name].largest_step for name in moving]
        count = math.ceil(max(sizes, default=0.0))
        steps += [
            {name: at[name] + (leg[name] - at[name]) * step / count for name in moving}
            for step in range(1, count)
        ]
        steps += [{name: float(leg[name]) for name in moving}] if moving else []
        at, again = at | leg, again - set(moving)
    return steps


def ramp_s(site: Site, here: Knobs, step: Knobs) -> float:
    return max(
        abs(value - here[name]) / site.knobs[name].ramp_per_s for name, value in step.items()
    )


def travel_s(site: Site, here: Knobs, target: Knobs) -> float:
    """How long the guard takes over a move, if the knobs keep up."""
    total_s, at = 0.0, dict(here)
    for step in steps_between(site, here, target):
        total_s += ramp_s(site, at, step) + max(site.knobs[name].settle_s for name in step)
        at |= step
    return total_s


class Limits:
    """`predict` gives the beam at a setting; it is asked only if the site limits the pointing.

    A machine that is beyond a coupled limit at its `start` may go wherever it is no further beyond.
    """

    def __init__(self, site: Site, start: Knobs, predict: Predict | None = None) -> None:
        if site.limits.pointing_urad and predict is None:
            raise RefusedError("the site limits the predicted pointing, which needs a GTS model")
        self._site, self._predict = site, predict
        self._allowed = {
            what: max(limit, value * (1 + 1e-9))
            for what, (value, limit) in self._coupled(start).items()
        }

    def shares(self, knobs: Mapping[str, Any]) -> list[Any]:
        """How much of each coupled limit these knobs, which may be arrays, take up."""
        return [value / self._allowed[what] for what, (value, _) in self._coupled(knobs).items()]

    def _coupled(self, knobs: Knobs) -> dict[str, tuple[float, float]]:
        limits, found = self._site.limits, {}
        if limits.charge_pc_per_mm2:
            controls = self._site.controls(knobs)
            area_mm2 = 2 * math.pi * (controls["laser_sigma_um"] / 1000) ** 2 + 1e-30
            found["charge_pc_per_mm2"] = controls[CHARGE] / area_mm2, limits.charge_pc_per_mm2
        if limits.pointing_urad and self._predict:
            beam = self._predict(knobs)
            pointing = (beam["pointing_x_urad"] ** 2 + beam["pointing_y_urad"] ** 2) ** 0.5
            found["predicted pointing_urad"] = pointing, limits.pointing_urad
        return found

    def check_each(self, knobs: Knobs, whose: str = "") -> None:
        for name, value in knobs.items():
            if name not in self._site.knobs:
                raise RefusedError(unknown_name("knob", name, self._site.knobs))
            if not self._site.knobs[name].allows(value):  # NaN fails this too
                low, high = self._site.knobs[name].limits
                raise RefusedError(
                    f"{whose}{name} = {value:g} is outside its limits, {low:g} to {high:g}"
                )

    def check_move(self, here: Knobs, target: Knobs) -> None:
        """Refuse a move that breaks a limit at its end, or anywhere on the way."""
        self.check_each(target)
        at = dict(here)
        for step in steps_between(self._site, here, target):
            at |= step
            for what, (value, limit) in self._coupled(at).items():
                if not value <= self._allowed[what]:
                    raise RefusedError(f"{what} would reach {value:.4g}; its limit is {limit:g}")

    def allows_move(self, here: Knobs, target: Knobs) -> bool:
        try:
            self.check_move(here, target)
        except RefusedError:
            return False
        return True


def shifts_text(predicted: Mapping[str, float]) -> str:
    moved_um, later_fs = (
        predicted.get(k, float("nan")) for k in ("position_shift_um", "arrival_shift_fs")
    )
    if not moved_um >= 0:
        return ""
    return f"Predicted shifts: {moved_um:.0f} µm on the sample, and {later_fs:+.0f} fs of time zero"
