"""How closely the tracker must agree with IMPACT-T: a fraction of the value, plus an amount."""

TOLERANCES = {
    "pointing_x_urad": (0.01, 0.5),
    "pointing_y_urad": (0.01, 0.5),
    "divergence_x_urad": (0.03, 1.5),
    "divergence_y_urad": (0.03, 1.5),
    "energy_mev": (2e-4, 0.0),
    "energy_spread_rel": (0.03, 2e-5),
    "size_x_um": (0.03, 3.0),
    "size_y_um": (0.03, 3.0),
    "duration_fs": (0.03, 0.0),
    "emittance_x_nm": (0.08, 0.0),
    "transmission": (0.0, 0.01),
}


def misses(beam, reference):
    """Each property's distance from the reference, in tolerances."""
    return {
        name: abs(getattr(beam, name) - reference[name])
        / (fraction * abs(reference[name]) + amount)
        for name, (fraction, amount) in TOLERANCES.items()
    }
