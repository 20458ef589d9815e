"""A frame as a quadtree of cells: small on the peaks, large between them.

A fit to cells costs the same whatever the frame's size and the peaks' width, and loses next to
none of the frame's information.
"""

import math
from typing import Any

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std.counts import Counts, box_sum, from_camera
from ued_models.std.pattern import Pattern, Start

# Rows of a table of cells. MEAN is in electrons a pixel; NEAREST is a row of the pattern.
CELL_X, CELL_Y, SIDE, AREA, MEAN, NEAREST = range(6)
DIRECT_ZONE = 0.45  # of the peak spacing: no cell is kept this near the direct beam
_SIDE_PER_WIDTH, _SIDE_PER_DISTANCE = 0.5, 0.35
_ROOT_CELLS = 16
_LEAK_WIDTHS = (1.0, 5.0)  # from and to, in the direct beam's rms widths
VECTOR, _FAR_PX, _NO_AREA = 64, 1e5, 1e-12


@kernel
def make_cells(counts: Counts, pattern: Pattern, start: Start, with_leak: Any) -> Array:
    """`with_leak` keeps the direct beam's wings, in cells that are wholly open and follow their fall."""
    height, width = counts.area.shape[0] - 1, counts.area.shape[1] - 1
    root = 2 ** max(math.ceil(math.log2(max(height, width) / _ROOT_CELLS)), 0)
    finest = max(_SIDE_PER_WIDTH * min(start.width_x, start.width_y), 1.0)
    variance = start.width_x * start.width_y
    zone = (
        _LEAK_WIDTHS[0] * math.sqrt(variance)
        if with_leak
        else DIRECT_ZONE * pattern.spacing * start.scale
    )
    peaks = start.scale * pattern.offsets
    waiting = [
        (top, left, root) for top in range(0, height, root) for left in range(0, width, root)
    ]
    cells: list[tuple[float, ...]] = []
    while waiting:
        top, left, side = waiting.pop()
        bottom, right = min(top + side, height), min(left + side, width)
        if top >= height or left >= width:
            continue
        area = box_sum(counts.area, top, left, bottom, right)
        x, y = from_camera(counts, left + (side - 1) / 2, top + (side - 1) / 2)
        nearest, square = 0, math.inf
        for row in range(1, pattern.strong + 1):
            here = (x - start.x - peaks[row, 0]) ** 2 + (y - start.y - peaks[row, 1]) ** 2
            if here < square:
                nearest, square = row, here
        radius = math.sqrt((x - start.x) ** 2 + (y - start.y) ** 2)
        if area == 0 or radius < zone:
            continue
        largest = max(finest, _SIDE_PER_DISTANCE * math.sqrt(square))
        is_whole, largest_cut = area > 0.9 * side * side, max(finest, root / 2)
        if with_leak and radius - 0.7 * side < _LEAK_WIDTHS[1] * math.sqrt(variance):
            largest = min(largest, max(1.5 * variance / radius, 2.0))
            is_whole, largest_cut = area == side * side, max(largest / 4, 2.0)
        if side > largest or (not is_whole and side > largest_cut):
            half = side // 2
            for down in (0, half):
                for across in (0, half):
                    waiting.append((top + down, left + across, half))
        elif is_whole:
            mean = box_sum(counts.electrons, top, left, bottom, right) / area
            cells.append((x, y, float(side), np.float64(area), mean, float(nearest)))
    # Compiled loops take 64 cells at once, and any left over one by one: so add empty ones.
    while len(cells) % VECTOR or not cells:
        cells.append((_FAR_PX, _FAR_PX, float(root), _NO_AREA, 0.0, 1.0))
    table = np.empty((6, len(cells)), np.float32)
    for n, cell in enumerate(cells):
        for row in range(6):
            table[row, n] = cell[row]
    return table
