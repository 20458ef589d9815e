"""The site description, and the TOML file that holds it."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveFloat, ValidationError, model_validator

from ued_autotune.core.beamline import CHARGE, Beamline
from ued_autotune.core.errors import InputError, check_version, unknown_name
from ued_autotune.core.files import read_text
from ued_autotune.core.imaging import Camera, Sample
from ued_autotune.core.knobs import KnobSpec
from ued_autotune.core.operation import CoupledLimits, Daemon, Hold, Mode, Permit
from ued_autotune.core.spec import Spec

SITE_FORMAT = 1
CALIBRATION_FILE = "calibration.toml"
_LARGEST_TOML_BYTES = 2**20
_DEFAULT_FILE = Path(__file__).with_name("default_site.toml")


class Site(Spec):
    version: int = SITE_FORMAT
    name: str = "site"
    mode: Mode = "observe"
    loopback: bool = False
    prefix: str = ""
    permit_pvs: tuple[str, ...] = ("BEAM:PERMIT",)
    permits: tuple[Permit, ...] = ()
    pump_pv: str | None = None
    models: Path | None = None
    data: Path | None = None
    calibration: str | None = None  # reading the file merges it into `camera`
    energy_range_mev: tuple[PositiveFloat, PositiveFloat] = (2.2, 3.7)
    knobs: dict[str, KnobSpec]
    beamline: Beamline
    sample: Sample = Sample()
    camera: Camera = Camera()
    limits: CoupledLimits = CoupledLimits()
    hold: Hold = Hold()
    daemon: Daemon = Daemon()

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
    def all_permits(self) -> list[Permit]:
        return [*(Permit(pv=pv, equals=1) for pv in self.permit_pvs), *self.permits]

    def knob_for(self, control: str) -> str | None:
        return next((name for name, each in self.driven.items() if each == control), None)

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


type SiteLike = Site | str | PathLike[str] | None


def load_site(source: SiteLike = None, *, calibrated: bool = True) -> Site:
    """Read a site file. Without one, the default site; without [knobs] or [beamline], its ones."""
    if isinstance(source, Site):
        return source
    return _default_site() if source is None else _read(Path(source), calibrated)


@cache
def _default_site() -> Site:
    return _read(_DEFAULT_FILE)


def example_site_text() -> str:
    """The default site, with every key explained."""
    knobs, _, beamline = read_text(_DEFAULT_FILE).partition("[beamline]")
    tables = [
        each for each in knobs.split("\n\n") if each.startswith("[knobs") and "solenoid" not in each
    ]
    text = read_text(_DEFAULT_FILE.with_name("example_site.toml"))
    return text.replace("@KNOBS@", "\n\n".join(tables) + "\n").replace(
        "@BEAMLINE@\n", "[beamline]" + beamline
    )


def _toml(path: Path, kind: str) -> dict[str, Any]:
    if not (text := read_text(path, _LARGEST_TOML_BYTES)).strip():
        raise InputError(f"{path}: the file is empty")
    try:
        given = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        row = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(row[1]) - 1].strip()[:80] if row else ""
        hint = "; decimals take a point" * bool(re.search(r"= *[+-]?\d+,\d", line))
        raise InputError(f"{path}: not valid TOML: {error}{line and f': {line}'}{hint}") from None
    check_version(path, kind, given.get("version", SITE_FORMAT), SITE_FORMAT)
    return given


def _calibrated_camera(folder: Path) -> dict[str, Any]:
    camera = dict(_toml(folder / CALIBRATION_FILE, "calibration").get("camera", {}))
    return camera | {k: folder.resolve() / str(v) for k, v in camera.items() if k == "pixel_maps"}


def _read(path: Path, calibrated: bool = True) -> Site:
    given = _toml(path, "site")
    if isinstance(given.get("calibration"), str) and isinstance(
        given.setdefault("camera", {}), dict
    ):
        folder = path.parent / given.pop("calibration")
        given["camera"] |= _calibrated_camera(folder) if calibrated else {}
    if path != _DEFAULT_FILE:
        given = {"knobs": _default_site().knobs, "beamline": _default_site().beamline} | given
    for key in ("models", "data"):
        if isinstance(given.get(key), str):
            given[key] = (path.parent / Path(given[key]).expanduser()).resolve()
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
