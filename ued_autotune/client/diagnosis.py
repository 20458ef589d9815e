"""`diagnose`: frames in, beams out."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path

from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.frame_files import StoredFrame, read_frames
from ued_autotune.core.parallel import run_in_threads
from ued_autotune.core.site import SiteLike
from ued_autotune.core.units import Array
from ued_autotune.diagnostics.choice import diagnoser_for
from ued_autotune.diagnostics.reader import Reader

MOST_AVERAGED = 1000
_FRAMES_PER_JOB = 16


def diagnose(frame: Array, site: SiteLike = None, *, charge_pc: float | None = None) -> Beam:
    """The beam in one frame, or the mean beam of a stack of frames, aligned before they are summed."""
    diagnoser = diagnoser_for(site)
    return (
        diagnoser.average(frame, charge_pc)
        if getattr(frame, "ndim", 2) == 3
        else diagnoser(frame, charge_pc)
    )


def diagnose_files(
    paths: Iterable[str | PathLike[str]],
    site: SiteLike = None,
    *,
    average: int = 1,
    charge_pc: float | None = None,
    workers: int | None = None,
) -> Iterator[tuple[int, Path, Beam]]:
    """For each frame, or each `average` of them: the first's number from 0, its file, and the beam."""
    if not 1 <= average <= MOST_AVERAGED:
        raise InputError(f"the number of frames to average must be from 1 to {MOST_AVERAGED}")
    work = partial(_read_job, diagnoser_for(site), average, charge_pc)
    frames = read_frames(map(Path, paths))
    size = average if average > 1 else _FRAMES_PER_JOB
    jobs = itertools.batched(frames, size, strict=False)
    results = itertools.chain.from_iterable(run_in_threads(work, jobs, workers))
    for index, (path, beam) in enumerate(results):
        yield index * average, path, beam


def _read_job(
    diagnoser: Reader, average: int, charge_pc: float | None, job: tuple[StoredFrame, ...]
) -> list[tuple[Path, Beam]]:
    for frame in job:
        try:
            diagnoser.check(frame.pixels)
        except InputError as error:
            raise InputError(f"{frame.path}, frame {frame.page}: {error}") from None
    if average > 1:
        return [(job[0].path, diagnoser.average((frame.pixels for frame in job), charge_pc))]
    return [(frame.path, diagnoser(frame.pixels, charge_pc)) for frame in job]
