"""The site description, and the TOML file that holds it."""

import tomllib
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import PositiveFloat, ValidationError, model_validator

from ued_autotune.core.beamline import CHARGE, Beamline
from ued_autotune.core.errors import InputError, check_version, unknown_name
from ued_autotune.core.files import read_text
from ued_autotune.core.imaging import Camera, Sample
from ued_autotune.core.knobs import KnobSpec
from ued_autotune.core.spec import Spec

SITE_FORMAT = 1
_DEFAULT_FILE = Path(__file__).with_name("default_site.toml")


class Site(Spec):
    version: int = SITE_FORMAT
    name: str = "site"
    mode: Literal["observe", "control"] = "observe"
    loopback: bool = False
    prefix: str = ""
    permit_pvs: tuple[str, ...] = ("BEAM:PERMIT",)
    models: Path | None = None
    energy_range_mev: tuple[PositiveFloat, PositiveFloat] = (2.2, 3.7)
    knobs: dict[str, KnobSpec]
    beamline: Beamline
    sample: Sample = Sample()
    camera: Camera = Camera()

    @model_validator(mode="after")
    def _knobs_fit_the_beamline(self) -> Self:
        if self.energy_range_mev[0] >= self.energy_range_mev[1]:
            raise ValueError("energy_range_mev must be [low, high], with low below high")
        controls, driven = self.beamline.control_names, list(self.driven.values())
        for knob, control in self.driven.items():
            if control not in controls:
                raise ValueError(
                    f"knob {knob} drives an {unknown_name('control', control, controls)}"
                )
            if driven.count(control) > 1:
                raise ValueError(f"two knobs drive {control}")
        for control in controls:
            if control not in driven and control not in self.beamline.fixed_controls:
                raise ValueError(f"{control} needs a knob, or a value under [beamline.fixed]")
        return self

    @property
    def driven(self) -> dict[str, str]:
        """The beamline control behind each knob."""
        return {name: spec.drives or name for name, spec in self.knobs.items()}

    @property
    def tuned_knobs(self) -> list[str]:
        """Every knob but the charge, which is the operator's choice."""
        return [name for name, control in self.driven.items() if control != CHARGE]

    def controls(self, knobs: Mapping[str, Any]) -> dict[str, Any]:
        """Every beamline control for these knob values, which may be arrays."""
        controls: dict[str, Any] = self.beamline.fixed_controls
        for name, value in knobs.items():
            if name not in self.knobs:
                raise InputError(unknown_name("knob", name, self.knobs))
            spec = self.knobs[name]
            controls[spec.drives or name] = spec.scale * value + spec.offset
        if missing := [name for name in self.tuned_knobs if name not in knobs]:
            raise InputError(f"no value for {', '.join(missing)}")
        return controls


SiteLike: TypeAlias = Site | str | PathLike[str] | None


def load_site(source: SiteLike = None) -> Site:
    """Read a site file. Without one, the default site; without [knobs] or [beamline], its ones."""
    if isinstance(source, Site):
        return source
    return _default_site() if source is None else _read(Path(source))


@cache
def _default_site() -> Site:
    return _read(_DEFAULT_FILE)


def _read(path: Path) -> Site:
    try:
        given = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    check_version(path, "site", given.get("version", SITE_FORMAT), SITE_FORMAT)
    if path != _DEFAULT_FILE:
        given = {"knobs": _default_site().knobs, "beamline": _default_site().beamline} | given
    if isinstance(given.get("models"), str):
        given["models"] = (path.parent / given["models"]).resolve()
    try:
        return Site.model_validate(given, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {_first_problem(error)}") from None


def revised(spec: Spec, **changes: Any) -> Any:
    """A checked copy of `spec`, with those of the changes that are not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return type(spec).model_validate(dict(spec) | given)
    except ValidationError as error:
        raise InputError(_first_problem(error)) from None


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
