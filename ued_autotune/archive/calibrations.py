"""A camera's calibration: what was found, and the folder that keeps it."""

import json
import math
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ued_autotune.archive.rows import Rows
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import whole_file
from ued_autotune.core.pixel_maps import PixelMaps, write_pixel_maps
from ued_autotune.core.site import CALIBRATION_FILE, SITE_FORMAT
from ued_autotune.core.units import Array

PICTURE, _MAPS, _PEAKS = "calibration.png", "pixel_maps.h5", "peaks.csv"


def check_folder(folder: Path) -> None:
    if (folder / CALIBRATION_FILE).exists() or folder.is_file():
        raise InputError(
            f"{folder} already holds a calibration, or is a file; name another with -o"
        )


@dataclass
class Calibration:
    """`camera` and `sample` are keys of a site file. It can be used only if nothing is `missing`.

    `peaks` has a row for each spot or ring of the frame `shown`.
    """

    shown: Array
    maps: PixelMaps
    camera: dict[str, Any]
    sample: dict[str, Any] = field(default_factory=dict)
    peaks: Rows = field(default_factory=Rows)
    pattern_centre_px: tuple[float, float] | None = None
    energy_mev: float = math.nan
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("shown", "maps")}

    def save(self, folder: str | PathLike[str]) -> None:
        """The picture and the peaks; and if it is complete, what a site file needs."""
        check_folder(folder := Path(folder))
        folder.mkdir(parents=True, exist_ok=True)
        with whole_file(folder / PICTURE) as path:
            self.plot().savefig(path, format="png", dpi=110)
        self.peaks.to_csv(folder / _PEAKS)
        if not self.missing:
            write_pixel_maps(folder / _MAPS, self.maps)
            with whole_file(folder / CALIBRATION_FILE) as path:
                path.write_text(self._as_site_file(), encoding="utf-8")

    def _as_site_file(self) -> str:
        energies = [round(self.energy_mev * each, 4) for each in (0.75, 1.25)]
        lines = [f"version = {SITE_FORMAT}", f"energy_range_mev = {energies}"]
        for title, keys in (
            ("sample", self.sample),
            ("camera", self.camera | {"pixel_maps": _MAPS}),
        ):
            lines += [
                "",
                f"[{title}]",
                *(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in keys.items()),
            ]
        return "\n".join(lines) + "\n"

    def plot(self) -> Any:
        """A matplotlib figure of the frame, with the mask, the centre and the indexed peaks."""
        from matplotlib.colors import ListedColormap, LogNorm
        from matplotlib.figure import Figure
        from matplotlib.patches import Circle

        figure = Figure(figsize=(8, 7), layout="constrained")
        axes, seen = figure.subplots(), self.shown[self.maps.is_usable]
        top = max(float(np.quantile(seen, 0.9999)), 1e-9)
        scale = LogNorm(
            min(max(float(np.quantile(seen, 0.3)), top / 3000), top / 2), top, clip=True
        )
        image = axes.imshow(self.shown.clip(top / 3000), "magma", scale, origin="lower")
        axes.imshow(
            np.ma.masked_array(self.shown, self.maps.is_usable),
            ListedColormap("#466e8c"),
            origin="lower",
        )
        figure.colorbar(image, label="counts above dark; blue is masked", shrink=0.8)
        axes.autoscale(False)
        for peak in self.peaks:
            x, y, radius = peak["x_px"], peak["y_px"], peak.get("radius_px", 3 * peak["sigma_px"])
            axes.add_patch(Circle((x, y), radius, fill=False, color="#7fdbff", linewidth=0.6))
            axes.annotate(
                peak["hkl"],
                (x, y - radius) if "radius_px" in peak else (x, y + radius),
                color="white",
                size=7,
                ha="center",
                va="bottom",
            )
        if self.pattern_centre_px:
            axes.plot(*self.pattern_centre_px, "+", color="#2ecc40", markersize=14)
        title = (
            f"{self.camera['pixel_urad']:.5g} µrad a pixel at {self.energy_mev:.5g} MeV"
            if not self.missing
            else "incomplete"
        )
        axes.set(title=f"Calibration: {title}", xlabel="column", ylabel="row")
        return figure
