"""A table of results, for scripts and notebooks."""

import html
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.files import check_output, whole_file
from ued_autotune.core.tables import write_csv
from ued_autotune.core.units import Array

_MOST_ROWS_SHOWN = 100


class Rows(list[dict[str, Any]]):
    """A list of dictionaries with the same keys, so `pandas.DataFrame(rows)` takes it as it is."""

    def column(self, name: str) -> Array:
        if self and name not in self[0]:
            raise InputError(unknown_name("column", name, self[0]))
        return np.array([row[name] for row in self])

    def to_csv(self, path: str | PathLike[str]) -> None:
        check_output(Path(path))
        with (
            whole_file(Path(path)) as partial,
            partial.open("w", encoding="utf-8", newline="") as file,
        ):
            write_csv(file, self)

    def plot(self, x: str, y: str) -> Any:
        """A matplotlib figure, with error bars where `y` has them."""
        from matplotlib.figure import Figure

        errors = self.column(f"{y}_err") if self and f"{y}_err" in self[0] else None
        figure = Figure(figsize=(5.5, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.errorbar(self.column(x), self.column(y), errors, fmt="o", markersize=4)
        axes.set_xlabel(x, parse_math=False)
        axes.set_ylabel(y, parse_math=False)
        return figure

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Any) -> str:
            texts = (f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)
            return (
                "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"
            )

        body = "".join(line("td", row.values()) for row in self[:_MOST_ROWS_SHOWN])
        return f"<table>{line('th', self[0]) if self else ''}{body}</table><p>{len(self)} rows</p>"
