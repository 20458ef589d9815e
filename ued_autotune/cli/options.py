"""Options that several commands share."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from ued_autotune.client.session import Session
    from ued_autotune.core.site import SiteLike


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
CrystalFile = Annotated[
    Path | None, Option(metavar="FILE.cif", help="The crystal; by default the site's.")
]
ZoneAxis = Annotated[
    tuple[int, int, int] | None, Option(metavar="U V W", help="The axis along the beam.")
]
RunFolder = Annotated[
    Path | None, Option(metavar="DIR", help="The run's folder; by default a new one under runs/.")
]
Rate = Annotated[float, Option("--rate", metavar="HZ", help="The camera's frame rate, up to 360.")]


def connected(site: SiteLike, prefix: str | None) -> Session:
    """A session that tells its progress on the terminal, and in advise mode asks there."""
    from ued_autotune.cli.output import tell
    from ued_autotune.client.session import connect

    def approve(proposal: object) -> bool:
        tell(f"proposed: {proposal}\naccept? [y/N]")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    return connect(site, prefix=prefix, tell=tell, approve=approve if sys.stdin.isatty() else None)
