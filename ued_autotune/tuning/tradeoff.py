"""What divergence, energy spread and duration cost each other, on the model."""

import numpy as np

from ued_autotune.archive.rows import Rows
from ued_autotune.core.beamline import CHARGE, STEERING
from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import ENERGY_TOLERANCE_REL
from ued_autotune.core.units import Array
from ued_models.gts.model import GtsModel

TRADED = ("divergence_urad", "energy_spread_rel", "duration_fs")
_DRAWS, _LEAST_TRANSMISSION = 3000, 0.98


def trade_off(gts: GtsModel, energy_mev: float, charge_pc: float) -> Rows:
    """Settings at this energy and charge that no other beats in all three at once."""
    site, rng = gts.site, np.random.default_rng(0)
    if "duration_fs" in gts.unpredicted:
        raise InputError("this model, from machine data alone, cannot predict duration_fs")
    # Squared, to crowd the low ends, where the least of each property lies.
    settings = gts.low + (gts.high - gts.low) * rng.random((_DRAWS, len(gts.low))) ** 2
    controls = list(site.driven.values())
    for control, value in (dict.fromkeys(STEERING, 0.0) | {CHARGE: charge_pc}).items():
        if knob := site.knob_for(control):
            settings[:, controls.index(control)] = site.knobs[knob].value_for(value)
    for _ in range(3):
        for control, name, wanted in (
            ("gun_amplitude_rel", "energy_mev", energy_mev),
            (gts.layout.focus or "", "defocus_x_urad", 0.0),
        ):
            if control in controls:
                _solve(gts, settings, controls.index(control), name, wanted)
    beam = gts.predict(settings)
    is_good = (np.abs(beam["energy_mev"] / energy_mev - 1) < ENERGY_TOLERANCE_REL) & (
        beam["transmission"] >= _LEAST_TRANSMISSION
    )
    is_good &= ((gts.low <= settings) & (settings <= gts.high)).all(axis=1)
    if not is_good.any():
        raise InputError(f"no setting gives {energy_mev:g} MeV with {charge_pc:g} pC")
    settings, costs = settings[is_good], np.column_stack([beam[name] for name in TRADED])[is_good]
    front = [n for n in costs[:, 0].argsort() if not (costs < costs[n]).all(axis=1).any()]
    return Rows(
        dict(zip((*TRADED, *site.knobs), [*costs[n].tolist(), *settings[n].tolist()], strict=True))
        for n in front
    )


def _solve(gts: GtsModel, settings: Array, knob: int, name: str, wanted: float) -> None:
    """One Newton step of one knob, in place."""
    step = 1e-3 * (gts.high - gts.low) * (np.arange(len(gts.low)) == knob)
    here, beside = gts.predict(settings)[name], gts.predict(settings + step)[name]
    moved = settings[:, knob] + step[knob] * (wanted - here) / (beside - here)
    settings[:, knob] = moved.clip(gts.low[knob], gts.high[knob])
