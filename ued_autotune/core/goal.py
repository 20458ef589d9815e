"""What tuning is asked for."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from ued_autotune.core.beam import MEASURED, SEEN, UNSEEN
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.site import Site
from ued_autotune.core.tables import parse_number

type Wish = float | str | tuple[float, float]

# Predicted changes from the starting setting: of the beam's place on the sample, and of time zero.
SHIFTS = ("position_shift_um", "arrival_shift_fs")
PROPERTIES = (*MEASURED, "divergence_urad", *SEEN[2:4], "peak_width_urad", *UNSEEN, *SHIFTS)
# How closely a wanted value must be met: in its units, or else as a fraction of it.
_ABSOLUTE_TOLERANCE = {
    "pointing_x_urad": 7.0,
    "pointing_y_urad": 7.0,
    "position_x_um": 20.0,
    "position_y_um": 20.0,
    "position_shift_um": 20.0,
    "arrival_fs": 100.0,
    "arrival_shift_fs": 100.0,
    "transmission": 0.01,
}
ENERGY_TOLERANCE_REL, _OTHER_TOLERANCE_REL = 0.002, 0.05
_WIDEST_USEFUL_URAD = 100.0

PRESETS: dict[str, dict[str, Wish]] = {
    "parallel": {},
    "least-spread": {"energy_spread_rel": "min", "divergence_urad": (0.0, _WIDEST_USEFUL_URAD)},
    "brightest": {
        "divergence_x_urad": "min",
        "divergence_y_urad": "min",
        "energy_spread_rel": "min",
    },
    "single-shot": {CHARGE: 0.5},
    "accumulation": {CHARGE: 0.05},
}


@dataclass(frozen=True)
class Want:
    """A `value` must be met between `low` and `high`; a `range` anywhere between them.

    `keep` is the value that the property has when tuning starts.
    """

    name: str
    kind: Literal["min", "max", "value", "range", "keep"]
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def at(cls, name: str, value: float) -> Self:
        relative = ENERGY_TOLERANCE_REL if name == "energy_mev" else _OTHER_TOLERANCE_REL
        tolerance = _ABSOLUTE_TOLERANCE.get(name, relative * value)
        return cls(name, "value", value - tolerance, value + tolerance)

    def narrowed(self, times: float) -> Self:
        reach = (self.high - self.low) / (2 * times)
        return replace(self, low=self.middle - reach, high=self.middle + reach)

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def tolerance(self) -> float:
        """The size of a miss that matters."""
        ends = [end for end in (self.low, self.high) if math.isfinite(end)]
        usual = Want.at(self.name, max(map(abs, ends), default=1.0))
        return min(usual.high - usual.low, self.high - self.low) / 2

    def __str__(self) -> str:
        if self.kind == "value":
            return f"{self.name} = {self.middle:.5g} ± {self.tolerance:.2g}"
        if self.kind == "range":
            ends = (f"{end:g}" if math.isfinite(end) else "" for end in (self.low, self.high))
            return f"{self.name} = {'..'.join(ends)}"
        return f"{self.name} = {self.kind}"


KEEP_ENERGY = Want("energy_mev", "keep")
_DEFAULT_WANTS = (
    Want("divergence_urad", "min"),
    Want.at("pointing_x_urad", 0.0),
    Want.at("pointing_y_urad", 0.0),
    KEEP_ENERGY,
    Want("transmission", "range", low=0.98),
)


@dataclass(frozen=True)
class Goal:
    """`knob_limits` narrows where knobs may go; a `locked` knob stays where it is."""

    wants: tuple[Want, ...] = _DEFAULT_WANTS
    knob_limits: tuple[tuple[str, float, float], ...] = ()
    locked: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        site: Site,
        wishes: Mapping[str, Wish] | None = None,
        preset: str | None = None,
        lock: Iterable[str] = (),
    ) -> Self:
        """The default goal, with each part that the preset or a wish names replaced."""
        if preset is not None and preset not in PRESETS:
            raise InputError(unknown_name("preset", preset, PRESETS))

        def seen(name: str) -> str:
            return name.replace("divergence", site.camera.width_name)

        wants = {seen(want.name): replace(want, name=seen(want.name)) for want in _DEFAULT_WANTS}
        limits, usual = (
            [],
            {seen(name): wish for name, wish in PRESETS[preset or "parallel"].items()},
        )
        if CHARGE in usual and (knob := site.knob_for(CHARGE)):
            usual[knob] = site.knobs[knob].value_for(usual.pop(CHARGE))
        for layer in (usual, wishes or {}):
            if any(name.startswith(("divergence", "peak_width")) for name in layer):
                wants.pop(seen("divergence_urad"), None)
            for name, wish in layer.items():
                if name in site.knobs:
                    limits.append(_knob_limits(site, name, wish))
                elif name in PROPERTIES:
                    wants[name] = _want(name, wish)
                else:
                    raise InputError(
                        unknown_name("property or knob", name, [*PROPERTIES, *site.knobs])
                    )
        locked = tuple(lock)
        for name in locked:
            if name not in site.knobs:
                raise InputError(unknown_name("knob", name, site.knobs))
            if any(name == limited for limited, _, _ in limits):
                raise InputError(f"{name} is both locked and given a value")
        return cls(tuple(wants.values()), tuple(limits), locked)

    @classmethod
    def parse(cls, site: Site, text: str) -> Self:
        """From words such as "brightest energy_mev=3.05 laser_x_um=lock"."""
        preset, wishes, lock = goal_words(text)
        return cls.of(site, wishes, preset, lock)

    def __str__(self) -> str:
        knobs = [
            f"{name} = {low:g}" + f"..{high:g}" * (high > low)
            for name, low, high in self.knob_limits
        ]
        return ", ".join(
            [*map(str, self.wants), *knobs, *(f"{name} locked" for name in self.locked)]
        )


def goal_words(text: str) -> tuple[str | None, dict[str, str], list[str]]:
    """The preset, the wishes and the locked knobs in a goal's text."""
    words = re.sub(r"\s*(=|\.\.)\s*(?!\s*\w+\s*=)", r"\1", re.sub(r";|,(?!\d)", " ", text)).split()
    presets = [word.lower() for word in words if "=" not in word]
    if len(presets) > 1:
        raise InputError(f"a goal has one preset at most, not {' and '.join(presets)}")
    wishes = named_values("the goal", (word for word in words if "=" in word))
    lock = [name for name, wish in wishes.items() if wish.lower() in ("lock", "locked")]
    wishes = {name: wish for name, wish in wishes.items() if name not in lock}
    return presets[0] if presets else None, wishes, lock


def named_values(what: str, texts: Iterable[str] | None) -> dict[str, str]:
    """NAME=VALUE pairs, by name."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"{what} {text}: expected a name, an equals sign and a value")
        if values.setdefault(name.lower(), value) != value:
            raise InputError(f"{what} gives {name} twice")
    return values


def parse_range(name: str, wish: Wish) -> tuple[float, float]:
    """A value or a range, from a number, a pair, or text such as "3", "1..2" and "..2"."""
    if isinstance(wish, str):
        low, dots, high = (part.strip() for part in wish.partition(".."))
        ends = [parse_number(low) if low else -math.inf, parse_number(high) if high else math.inf]
        pair = ends if dots else ends[:1] * 2
    else:
        pair = list(wish) if isinstance(wish, tuple | list) else [wish, wish]
    match pair:
        case [int() | float() as first, int() | float() as last] if first <= last and any(
            map(math.isfinite, (first, last))
        ):
            return float(first), float(last)
    raise InputError(
        f"{name} = {wish!r}: expected a finite number, or LOW..HIGH with LOW below HIGH"
    )


def _want(name: str, wish: Wish) -> Want:
    if isinstance(wish, str) and (word := wish.strip().lower()) in ("min", "max"):
        return Want(name, "min" if word == "min" else "max")
    low, high = parse_range(name, wish)
    if name not in _ABSOLUTE_TOLERANCE and high <= 0:
        raise InputError(f"{name} = {wish}: it is always above 0")
    if name not in _ABSOLUTE_TOLERANCE and low <= 0:
        low = -math.inf  # no bound at all, so that the tuner keeps no margin from it
    return Want.at(name, low) if low == high else Want(name, "range", low, high)


def _knob_limits(site: Site, name: str, wish: Wish) -> tuple[str, float, float]:
    lowest, highest = site.knobs[name].limits
    low, high = parse_range(
        name, {"min": lowest, "max": highest}.get(str(wish).strip().lower(), wish)
    )
    if low > highest or high < lowest:
        raise InputError(f"{name} = {wish} is outside its limits, {lowest:g} to {highest:g}")
    return name, max(low, lowest), min(high, highest)
