"""The report's figures."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ued_autotune.archive.rows import Rows
from ued_autotune.core.history import Visit

_MARKERS = {
    "start": "s",
    "search": "X",
    "predict": "o",
    "scan": "^",
    "confirm": "D",
    "return": "P",
    "reference": "*",
}
_COLOURS = dict(
    zip(
        _MARKERS,
        ("#555555", "#D55E00", "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
        strict=True,
    )
)


def overview(visits: list[Visit], last: Visit | None, pixel_urad: float, width_name: str) -> Figure:
    """Frames before and after, and divergence against setting."""
    figure = Figure(figsize=(12.5, 3.9), layout="constrained")
    before, after, progress = figure.subplots(1, 3, width_ratios=[1, 1, 1.25])
    shown = [(before, "Before", visits[0]), (after, "After", last)]
    frames = [visit.frame for _, _, visit in shown if visit and visit.frame is not None]
    dark = min((float(np.percentile(frame, 5)) for frame in frames), default=0.0)
    scale = LogNorm(3, max([30.0, *(float(frame.max()) - dark for frame in frames)]))
    for axes, title, visit in shown:
        if visit is None or visit.frame is None:
            axes.set_title(f"{title}: no frame")
            axes.set_axis_off()
            continue
        height, width = np.array(visit.frame.shape) * pixel_urad / 2000
        pixels = np.maximum(visit.frame - dark, 1)
        image = axes.imshow(
            pixels,
            cmap="magma",
            norm=scale,
            origin="lower",
            extent=(-width, width, -height, height),
        )
        state = f"{visit.beam.peak_width_urad:.1f} µrad" if visit.beam.ok else visit.beam.status
        axes.set(
            title=f"{title}: {state}",
            xlabel="x′ (mrad)",
            ylabel="y′ (mrad)" if axes is before else None,
        )
    if frames:
        figure.colorbar(image, ax=after, label="counts above dark", shrink=0.85)
    _draw_progress(progress, visits, width_name.replace("_", " "))
    return figure


def _width_urad(visit: Visit) -> float:
    return visit.beam.peak_width_urad if visit.beam.ok else visit.beam.coarse_width_urad


def _draw_progress(axes: Axes, visits: list[Visit], what: str) -> None:
    numbers, widths = np.arange(1, len(visits) + 1), np.array([_width_urad(v) for v in visits])
    axes.plot(numbers, widths, color="#bbbbbb")
    for stage, marker in _MARKERS.items():
        these = np.array([visit.stage == stage for visit in visits])
        if these.any():
            axes.plot(numbers[these], widths[these], marker, color=_COLOURS[stage], label=stage)
    axes.set(
        title=f"{what.capitalize()} against setting",
        xlabel="setting",
        ylabel=f"{what} (µrad)",
        ylim=(0, None),
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)


def scans(visits: list[Visit], last: Visit | None, width_name: str) -> Figure | None:
    """One panel for each knob that was scanned, with the setting that was chosen."""
    knobs = list(dict.fromkeys(visit.scanned_knob for visit in visits if visit.scanned_knob))
    if not knobs:
        return None
    figure = Figure(
        figsize=(4.4 * min(len(knobs), 3), 3.2 * math.ceil(len(knobs) / 3)), layout="constrained"
    )
    for index, knob in enumerate(knobs, 1):
        axes = figure.add_subplot(math.ceil(len(knobs) / 3), min(len(knobs), 3), index)
        groups = {"scan": [visit for visit in visits if visit.scanned_knob == knob]}
        groups["confirm"] = [last] if last else []
        for stage, group in groups.items():
            axes.errorbar(
                [visit.knobs[knob] for visit in group],
                [_width_urad(visit) for visit in group],
                [visit.beam.peak_width_x_urad_err for visit in group],
                fmt=_MARKERS[stage],
                color=_COLOURS[stage],
                label="scan" if stage == "scan" else "final",
            )
        axes.set_xlabel(knob, parse_math=False)
        axes.set_ylabel(f"{width_name.replace('_', ' ')} (µrad)")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.legend(frameon=False)
    return figure


def loss_curves(curves: Mapping[str, list[list[float]]]) -> Figure:
    figure = Figure(figsize=(4.2 * len(curves), 3.2), layout="constrained")
    for axes, (name, curve) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        axes.plot(np.arange(1, len(curve) + 1), curve, label=["training", "validation"])
        axes.set(
            title=name,
            xlabel="epoch",
            ylabel="loss",
            yscale="log" if np.min(curve) > 0 else "linear",
        )
        axes.legend(frameon=False)
    return figure


def trade_off(rows: Rows, title: str) -> Figure:
    figure = Figure(figsize=(6.2, 4.2), layout="constrained")
    axes = figure.subplots()
    spread = 1e3 * rows.column("energy_spread_rel")
    dots = axes.scatter(rows.column("divergence_urad"), spread, 14, rows.column("duration_fs"))
    axes.set(title=title, xlabel="divergence (µrad)", ylabel="energy spread (‰)")
    figure.colorbar(dots, label="duration (fs)")
    return figure
