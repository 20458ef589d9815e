"""`infer`: a beam in, knobs out."""

import math
from collections.abc import Iterable, Iterator, Mapping

from ued_autotune.core.beam import MEASURED, SEEN, Beam, TrackedBeam
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.site import Site, SiteLike, load_site
from ued_autotune.tuning.inference import infer_knobs
from ued_models.gts.model import GtsModel

_KNOWN = dict.fromkeys((*Beam.columns(), *TrackedBeam.columns(), CHARGE))


def infer(
    beam: Beam | TrackedBeam | Mapping[str, float],
    site: SiteLike = None,
    *,
    charge_pc: float | None = None,
) -> dict[str, float | str]:
    """`status`, and the knobs at which an ideal machine gives this beam, each with its `_err`."""
    given = dict(beam) if isinstance(beam, Mapping) else beam.as_dict()
    return next(infer_many([given | ({} if charge_pc is None else {CHARGE: charge_pc})], site))


def infer_many(
    beams: Iterable[Mapping[str, float]], site: SiteLike = None
) -> Iterator[dict[str, float | str]]:
    gts = GtsModel(load_site(site))
    return (infer_knobs(gts, checked_beam(beam, gts.site)) for beam in beams)


def checked_beam(beam: Mapping[str, float], site: Site) -> dict[str, float]:
    """Without what is missing (NaN), and with `divergence_urad` standing in for absent axes."""
    for name in beam:
        if name not in _KNOWN:
            raise InputError(unknown_name("beam property", name, _KNOWN))
    given = {k: float(v) for k, v in beam.items() if k != "status" and not math.isnan(v)}
    if "divergence_urad" in given:
        given = dict.fromkeys(MEASURED[2:4], given["divergence_urad"]) | given
    if "peak_width_urad" in given:
        given = dict.fromkeys(SEEN[2:4], given["peak_width_urad"]) | given
    if not site.camera.r11:
        given = {name.replace("peak_width", "divergence"): v for name, v in given.items()} | given
    if not given.keys() & {*MEASURED, *SEEN}:
        raise InputError(f"no beam property to infer from; give any of {', '.join(MEASURED)}")
    for name in given.keys() & {*MEASURED, *SEEN}:
        if math.isinf(given[name]) or (name not in MEASURED[:2] and given[name] <= 0):
            raise InputError(f"{name} = {given[name]:g} is not a possible value")
    knob = next(
        (site.knobs[name] for name, control in site.driven.items() if control == CHARGE), None
    )
    if CHARGE in given and knob and not knob.allows(knob.value_for(given[CHARGE])):
        raise InputError(
            f"{CHARGE} = {given[CHARGE]:g} is outside its limits, {knob.limits[0]:g} to {knob.limits[1]:g}"
        )
    return given
