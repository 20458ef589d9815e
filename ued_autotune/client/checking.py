"""`check`: is this site file right for its machine? Nothing is written."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from ued_autotune.archive.site_data import unfinished
from ued_autotune.core.beam import NO_BEAM, TOO_FAINT
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import UedError
from ued_autotune.core.site import Site, SiteLike, load_site, revised
from ued_autotune.diagnostics.choice import diagnoser_for
from ued_autotune.machine.camera import free_running
from ued_autotune.machine.channels import TIMEOUT_S, unreachable
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.machine.lock import holder
from ued_autotune.tuning.due import gts_due
from ued_models.gts.model import GtsModel

OK, NOTE, FIX = "ok", "note", "fix"
_SAME_UNITS = {
    "micron": "um",
    "microns": "um",
    "degree": "deg",
    "degrees": "deg",
    "°": "deg",
    "amp": "A",
    "amps": "A",
}


class Finding(NamedTuple):
    """`level` is "ok", "note", or "fix" for what would stop or endanger a run."""

    level: str
    subject: str
    message: str


def check(site: SiteLike = None, *, prefix: str | None = None) -> list[Finding]:
    site, findings = revised(load_site(site), prefix=prefix), list[Finding]()

    def run(subject: str, part: Callable[[], Iterator[tuple[str, str]]]) -> None:
        found: list[tuple[str, str]] = []
        try:
            found.extend(part())
        except UedError as error:
            found.append((FIX, str(error)))
        faults = [each for each in found if each[0] != OK]
        findings.extend(Finding(level, subject, message) for level, message in faults or found)

    with closing(EpicsMachine(site, patient=True)) as machine:
        missing = machine.channels.missing(machine.pvs, TIMEOUT_S)
        if set(missing) == set(machine.pvs):
            findings.append(Finding(FIX, "PVs", unreachable(missing)))
        else:
            findings += [
                Finding(FIX, pv, "no such PV; correct its name in the site file") for pv in missing
            ]
            for name in site.knobs:
                run(name, lambda name=name: _knob(site, machine, name))  # type: ignore[misc]
            run("permits", lambda: _permits(site, machine))
            run("camera", lambda: _camera(site, machine))
    run("GTS model", lambda: _gts(site))
    run("site", lambda: _writer(site))
    return [each for each in findings if not (missing and each.message.endswith("is disconnected"))]


def _unit(text: str) -> str:
    text = text.strip().replace("µ", "u").replace("μ", "u")
    return _SAME_UNITS.get(text.lower(), text)


def _knob(site: Site, machine: EpicsMachine, name: str) -> Iterator[tuple[str, str]]:
    spec, channels = site.knobs[name], machine.channels
    pv, (low, high) = site.prefix + spec.pv, spec.limits
    shown, (setpoint, readback) = (
        channels.display(pv),
        channels.read([pv, site.prefix + spec.readback]),
    )
    lowest, highest = shown["lower_ctrl_limit"], shown["upper_ctrl_limit"]
    slack = 1e-6 * spec.span
    if lowest < highest and (
        low < lowest - slack or high > highest + slack
    ):  # equal limits are unset
        yield (
            FIX,
            f"its limits, {low:g} to {high:g}, pass the IOC's, {lowest:g} to {highest:g}; narrow them",
        )
    for which, units in (
        (pv, shown["units"]),
        (spec.readback, channels.display(site.prefix + spec.readback)["units"]),
    ):
        # Channel Access carries seven characters of a unit.
        if units and spec.unit and _unit(units) not in (_unit(spec.unit), spec.unit[:7]):
            yield FIX, f"{which} is in {units!r}, not {spec.unit!r}; correct unit, limits and scale"
    if not channels.can_write(pv):
        yield (
            NOTE if site.mode == "observe" else FIX,
            f"no write access to {pv}; ask for it in the IOC's access rules",
        )
    if not spec.allows(setpoint["value"]):
        yield (
            FIX,
            f"it is set to {setpoint['value']:g}, outside its limits, so it could not be put back",
        )
    if readback["severity"] > 1:
        yield FIX, f"{spec.readback} is in alarm"
    elif not abs(readback["value"] - setpoint["value"]) <= spec.tolerance:
        yield (
            FIX,
            f"it is set to {setpoint['value']:g} but reads {readback['value']:g};"
            " check readback_pv and tolerance",
        )
    elif spec.done_pv and channels.numbers(site.prefix + spec.done_pv) != [spec.done_value]:
        yield FIX, f"{spec.done_pv} is not {spec.done_value:g} at rest; check done_value"
    yield OK, f"{setpoint['value']:g} {spec.unit}".strip()


def _permits(site: Site, machine: EpicsMachine) -> Iterator[tuple[str, str]]:
    for pv in machine.lost_permits():
        yield FIX, f"{pv} gives no permit now, or is in alarm"
    yield (
        (OK, f"all {len(site.all_permits)} are given")
        if site.all_permits
        else (NOTE, "none are named")
    )


def _camera(site: Site, machine: EpicsMachine) -> Iterator[tuple[str, str]]:
    if site.camera.triggered:
        machine.channels.text(machine.camera.state)
        yield NOTE, "it is triggered, and a check writes nothing: the frame that it holds was read"
    with closing(
        free_running(machine.channels, machine.camera, skip=0 if site.camera.triggered else 1)
    ) as frames:
        frame = next(frames)
    if machine.channels.missing([machine.camera.number]):
        yield NOTE, f"there is no {machine.camera.number}, so frames are numbered as they arrive"
    beam = diagnoser_for(site)(frame.pixels, site.controls(machine.setpoints())[CHARGE])
    if beam.ok:
        yield (
            OK,
            f"peak width {beam.text('peak_width_urad')} µrad, at {beam.text('energy_mev')} MeV",
        )
    elif beam.status in (NO_BEAM, TOO_FAINT):
        yield FIX, f"the frame reads: {beam.status}; is the beam on, and the camera calibrated?"
    else:
        yield (
            NOTE if beam.status == "merged peaks" else FIX,
            f"the frame reads: {beam.status}; check [sample], or run `calibrate`",
        )


def _gts(site: Site) -> Iterator[tuple[str, str]]:
    identity = GtsModel(site).card["id"]
    yield from ((NOTE, advice) for advice in gts_due(site, identity))
    yield OK, f"{identity} fits this beamline"


def _writer(site: Site) -> Iterator[tuple[str, str]]:
    if who := holder(site):
        yield NOTE, f"{who} is its writer now"
    elif cut_off := unfinished(site):
        yield NOTE, cut_off
    yield OK, f"in {site.mode} mode"
