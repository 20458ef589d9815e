"""`diagnose`: frames in, beams out."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path

from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.frame_files import StoredFrame, read_frames
from ued_autotune.core.parallel import run_jobs
from ued_autotune.core.site import Site, SiteLike, load_site
from ued_autotune.core.units import Array
from ued_autotune.diagnostics.choice import diagnoser_for

MOST_AVERAGED = 1000
_FRAMES_PER_JOB = 16
_FRAMES_WORTH_A_PROCESS = 1200  # read in about the time that one takes to start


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
    workers: int | None = 1,
) -> Iterator[tuple[int, Path, Beam]]:
    """For each frame, or each `average` of them: the first's number from 0, its file, and the beam.

    A long run goes on in `workers` processes (None: one a core), which a script may start only
    under `if __name__ == "__main__":`.
    """
    if not 1 <= average <= MOST_AVERAGED:
        raise InputError(f"the number of frames to average must be from 1 to {MOST_AVERAGED}")
    work, frames = (
        partial(_read_job, load_site(site), average, charge_pc),
        read_frames(map(Path, paths)),
    )
    size = average if average > 1 else _FRAMES_PER_JOB
    jobs = iter(lambda: list(itertools.islice(frames, size)), [])
    first = run_jobs(work, itertools.islice(jobs, _FRAMES_WORTH_A_PROCESS // size), 1)
    results = itertools.chain.from_iterable(itertools.chain(first, run_jobs(work, jobs, workers)))
    for index, (path, beam) in enumerate(results):
        yield index * average, path, beam


def _read_job(
    site: Site, average: int, charge_pc: float | None, job: list[StoredFrame]
) -> list[tuple[Path, Beam]]:
    diagnoser = diagnoser_for(site)
    for frame in job:
        try:
            diagnoser.check(frame.pixels)
        except InputError as error:
            raise InputError(f"{frame.path}, frame {frame.page}: {error}") from None
    if average > 1:
        return [(job[0].path, diagnoser.average((frame.pixels for frame in job), charge_pc))]
    return [(frame.path, diagnoser(frame.pixels, charge_pc)) for frame in job]
