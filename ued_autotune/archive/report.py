"""A run as one HTML page that needs no other file."""

import base64
import io
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from ued_autotune.archive.run import Run
from ued_autotune.core.beam import shown
from ued_autotune.core.files import whole_file


def write_report(run: Run, path: Path) -> None:
    from ued_autotune.archive import figures  # matplotlib is slow to import, and needed last

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    pages.filters["number"] = lambda value: "–" if math.isnan(value) else f"{value:.5g}"
    times = [visit.time_s for visit in run.visits]
    page = pages.get_template("report.html").render(
        run=run,
        properties=shown(run.width_name),
        started=f"{datetime.fromtimestamp(times[0], UTC):%Y-%m-%d %H:%M:%S} UTC" if times else "",
        overview=_embedded(run.plot()) if times else None,
        scans=_embedded(figures.scans(run.visits, run.last_visit_there, run.width_name)),
    )
    with whole_file(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _embedded(figure: Any) -> str | None:
    if figure is None:
        return None
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
