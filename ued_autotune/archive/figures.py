"""The report's figures."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ued_autotune.core.history import Run, Visit

_MARKERS = {"start": "s", "search": "X", "predict": "o", "scan": "^", "confirm": "D", "return": "P"}
_COLOURS = dict(
    zip(_MARKERS, ("#555555", "#D55E00", "#0072B2", "#E69F00", "#009E73", "#CC79A7"), strict=True)
)


def overview(run: Run) -> Figure:
    """Frames before and after, and divergence against setting."""
    figure = Figure(figsize=(12.5, 3.9), layout="constrained")
    before, after, progress = figure.subplots(1, 3, width_ratios=[1, 1, 1.25])
    shown = [(before, "Before", run.visits[0]), (after, "After", run.last_visit_there)]
    frames = [visit.frame for _, _, visit in shown if visit and visit.frame is not None]
    dark = min((float(np.percentile(frame, 5)) for frame in frames), default=0.0)
    scale = LogNorm(3, max([30.0, *(float(frame.max()) - dark for frame in frames)]))
    for axes, title, visit in shown:
        if visit is None or visit.frame is None:
            axes.set_title(f"{title}: no frame")
            axes.set_axis_off()
            continue
        height, width = np.array(visit.frame.shape) * run.pixel_urad / 2000
        pixels = np.maximum(visit.frame - dark, 1)
        image = axes.imshow(
            pixels,
            cmap="magma",
            norm=scale,
            origin="lower",
            extent=(-width, width, -height, height),
        )
        state = f"{visit.beam.divergence_urad:.1f} µrad" if visit.beam.ok else visit.beam.status
        axes.set(
            title=f"{title}: {state}",
            xlabel="x′ (mrad)",
            ylabel="y′ (mrad)" if axes is before else None,
        )
    if frames:
        figure.colorbar(image, ax=after, label="counts above dark", shrink=0.85)
    _draw_progress(progress, run.visits)
    return figure


def _width_urad(visit: Visit) -> float:
    return visit.beam.divergence_urad if visit.beam.ok else visit.beam.coarse_width_urad


def _draw_progress(axes: Axes, visits: list[Visit]) -> None:
    numbers, widths = np.arange(1, len(visits) + 1), np.array([_width_urad(v) for v in visits])
    axes.plot(numbers, widths, color="#bbbbbb")
    for stage, marker in _MARKERS.items():
        these = np.array([visit.stage == stage for visit in visits])
        if these.any():
            axes.plot(numbers[these], widths[these], marker, color=_COLOURS[stage], label=stage)
    axes.set(
        title="Divergence against setting",
        xlabel="setting",
        ylabel="divergence (µrad)",
        ylim=(0, None),
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)


def scans(run: Run) -> Figure | None:
    """One panel for each knob that was scanned, with the setting that was chosen."""
    knobs = list(dict.fromkeys(visit.scanned_knob for visit in run.visits if visit.scanned_knob))
    if not knobs:
        return None
    figure = Figure(
        figsize=(4.4 * min(len(knobs), 3), 3.2 * math.ceil(len(knobs) / 3)), layout="constrained"
    )
    for index, knob in enumerate(knobs, 1):
        axes = figure.add_subplot(math.ceil(len(knobs) / 3), min(len(knobs), 3), index)
        groups = {"scan": [visit for visit in run.visits if visit.scanned_knob == knob]}
        groups["confirm"] = [run.last_visit_there] if run.last_visit_there else []
        for stage, visits in groups.items():
            axes.errorbar(
                [visit.knobs[knob] for visit in visits],
                [_width_urad(visit) for visit in visits],
                [visit.beam.divergence_x_urad_err for visit in visits],
                fmt=_MARKERS[stage],
                color=_COLOURS[stage],
                label="scan" if stage == "scan" else "final",
            )
        axes.set_xlabel(knob, parse_math=False)
        axes.set_ylabel("divergence (µrad)")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.legend(frameon=False)
    return figure
