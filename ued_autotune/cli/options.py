"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from ued_autotune.core.errors import InputError


class SolverName(StrEnum):
    RZ = "rz"
    MESH = "3d"


SiteFile = Annotated[
    Path | None,
    Option(
        "--site", metavar="FILE.toml", help="The site; without it, the default one, on loopback."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write the result here.")
]
Prefix = Annotated[str | None, Option(help="The PVs' prefix, in place of the site's.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Workers = Annotated[int | None, Option(min=1, help="Cores to use; all by default.")]
Solver = Annotated[
    SolverName | None,
    Option(help="Space charge; by default rz wherever it can represent the beamline."),
]
Particles = Annotated[
    int | None, Option(help="Macro-particles; by default 2,000 for rz and 8,000 for 3d.")
]
RunFolder = Annotated[
    Path | None, Option(metavar="DIR", help="The run's folder; by default a new one under runs/.")
]


def named_values(option: str, texts: list[str] | None) -> dict[str, str]:
    """The NAME=VALUE pairs of a repeated option."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"{option} {text}: expected a name, an equals sign and a value")
        if values.setdefault(name.lower(), value) != value:
            raise InputError(f"{option} gives {name} twice")
    return values
