"""The command that scans."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option
from typer.core import TyperCommand

from ued_autotune.cli.options import AsJson, Output, Prefix, RunFolder, Seed, SiteFile, connected
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import check_output

_WORDS_AFTER = {"--knob": 4, "--range": 3}


class ScanCommand(TyperCommand):
    """typer cannot repeat an option of several words, so they are joined into one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined, left = [], list(args)
        while left:
            word = left.pop(0)
            count = _WORDS_AFTER.get(word, 0)
            joined.append(f"{word}={' '.join(left[:count])}" if count else word)
            del left[:count]
        return super().parse_args(ctx, joined)


def _by_knob(option: str, texts: list[str] | None) -> dict[str, Any]:
    from ued_autotune.core.tables import parse_number

    found: dict[str, Any] = {}
    for text in texts or ():
        name, *words = text.split() or [""]
        numbers = tuple(map(parse_number, words))
        if len(numbers) != _WORDS_AFTER[option] - 1 or None in numbers:
            raise InputError(
                f"{option} {text}: expected a name and {_WORDS_AFTER[option] - 1} finite numbers"
            )
        if found.setdefault(name.lower(), numbers) is not numbers:
            raise InputError(f"{option} gives {name} twice")
    return found


def scan(
    knob: Annotated[
        list[str] | None, Option(metavar="NAME LOW HIGH POINTS", help="Repeat it for a grid.")
    ] = None,
    hypercube: Annotated[int | None, Option(metavar="POINTS", help="A Latin hypercube.")] = None,
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range",
            metavar="NAME LOW HIGH",
            help="The hypercube's; by default every knob's limits.",
        ),
    ] = None,
    table: Annotated[
        Path | None, Option(metavar="POINTS.csv", help="A row of knobs a point.")
    ] = None,
    resume: Annotated[
        Path | None, Option(metavar="DIR", help="Go on with this interrupted scan.")
    ] = None,
    frames: Annotated[int, Option(help="At each point.")] = 20,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and move nothing.")] = False,
    seed: Seed = 0,
    output: Output = None,
    out: RunFolder = None,
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure the beam at each point of a plan, and go back."""
    from ued_autotune.archive.scans import load_scan
    from ued_autotune.cli.output import emit_rows, progress_bars, tell
    from ued_autotune.core.site import load_site
    from ued_autotune.tuning import designs

    if sum(each is not None for each in (knob or None, hypercube, table, resume)) != 1:
        raise InputError("give one of --knob, --hypercube, --table and --resume")
    if ranges and hypercube is None:
        raise InputError("--range is for --hypercube")
    check_output(output, [table, site, *(resume.glob("*.json*") if resume else ())])
    described, points = load_site(site), []
    if knob:
        points = designs.grid(described, _by_knob("--knob", knob))
    elif hypercube is not None:
        points = designs.hypercube(described, hypercube, _by_knob("--range", ranges), seed)
    elif table:
        points = designs.listed(described, table)
    with connected(described, prefix) as session:
        plan = load_scan(resume).plan if resume else session.plan(points, frames=frames)
        tell(f"plan: {plan}")
        if dry_run:
            return emit_rows(plan.table(), output, as_json)
        try:
            with progress_bars() as progress:
                result = (
                    session.resume(resume, progress=progress)
                    if resume
                    else session.scan(plan, out=out, progress=progress)
                )
        except KeyboardInterrupt as interrupt:
            tell("; ".join(getattr(interrupt, "__notes__", ["interrupted"])))
            raise Exit(1) from None
    tell(f"{result.reason} ({result.folder})" if result.outcome == "done" else result.reason)
    if result.beams:
        emit_rows(result.table(), output, as_json)
    raise Exit(0 if result.outcome == "done" else 1)
