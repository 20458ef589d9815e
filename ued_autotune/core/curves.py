"""Two-column text files, such as the on-axis field maps of ASTRA and Superfish."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.files import read_text
from ued_autotune.core.tables import COMMENT, LARGEST_TABLE_ROWS, parse_number
from ued_autotune.core.units import Array

_FEWEST_POINTS = 4


@dataclass(frozen=True)
class Curve:
    """Points in rising order of `position`, and the text that stood above them."""

    position: Array
    value: Array
    header: str
    last_row: int


def read_curve(path: Path) -> Curve:
    header: list[str] = []
    points: list[list[float]] = []
    rows: list[int] = []
    for row, line in enumerate(read_text(path).splitlines(), 1):
        cells = _cells(re.split(rf"{COMMENT.pattern}|!", line, maxsplit=1)[0])
        numbers = [parse_number(cell) for cell in cells]
        is_data = cells and all(
            number is not None
            or cell.startswith("#")
            or cell.lower().lstrip("+-") in ("nan", "inf")
            for cell, number in zip(cells, numbers, strict=True)
        )
        if not points and not is_data:
            header.append(line)
        elif None in numbers:
            bad = cells[numbers.index(None)]
            raise InputError(f"{path}, row {row}: {bad!r} is not a finite number")
        elif cells and len(cells) != 2:
            raise InputError(f"{path}, row {row}: {len(cells)} columns, where two are expected")
        elif len(points) == LARGEST_TABLE_ROWS:
            raise InputError(f"{path}: more than the limit of {LARGEST_TABLE_ROWS:,} rows")
        elif cells:
            points.append([number or 0.0 for number in numbers])
            rows.append(row)
    if len(points) < _FEWEST_POINTS:
        raise InputError(f"{path}: fewer than {_FEWEST_POINTS} rows of two numbers")
    position, value = np.array(points).T
    if (unsorted := np.flatnonzero(np.diff(position) <= 0)).size:
        at = unsorted[0] + 1
        raise InputError(
            f"{path}, row {rows[at]}: the first column is not sorted:"
            f" {position[at]:g} follows {position[at - 1]:g}"
        )
    if not value.any():
        raise InputError(f"{path}: the second column is zero throughout")
    return Curve(position, value, "\n".join(header), rows[-1])


def _cells(line: str) -> list[str]:
    """Split at blanks, semicolons and bars; at commas only where they cannot be decimal ones."""
    line = line.replace('"', " ").strip().strip(",")
    cells = [cell.strip(",") for cell in re.split(r"[\s;|]+", line) if cell.strip(",")]
    return cells[0].split(",") if len(cells) == 1 else cells
