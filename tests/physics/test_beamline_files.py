import numpy as np
import pytest
import tifffile
from tolerances import misses

from ued_autotune.core.errors import InputError
from ued_autotune.core.site import revised
from ued_autotune.physics.tracking.fields import gun_table, solenoid_table
from ued_autotune.physics.tracking.openpmd import read_particles, write_particles
from ued_autotune.physics.tracking.tracker import Tracker

Z_M = np.linspace(0, 0.42, 841)


def with_maps(
    site, folder, per_m=1.0, row="{:.6g} {:.5g}", header="", unit=None, change=lambda lines: lines
):
    gun, solenoid = site.beamline.gun, site.beamline.solenoids[0]
    for name, field in (
        ("gun", -gun_table(gun, Z_M)[:, 0]),
        ("solenoid", 1e4 * solenoid_table(solenoid, Z_M)[:, 0]),
    ):
        lines = [row.format(z * per_m, value) for z, value in zip(Z_M, field, strict=True)]
        (folder / f"{name}.dat").write_text(header + "\n".join(change(lines)))
    return revised(
        site.beamline,
        gun=revised(gun, plateaus=(), field_map=folder / "gun.dat", map_z_unit=unit),
        solenoids=[
            revised(
                solenoid, plateaus=(), field_map=folder / "solenoid.dat", z_m=0, map_z_unit=unit
            )
        ],
    )


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"per_m": 1000, "unit": "mm", "row": "{:.6g},{:.5g}"},
        {
            "per_m": 100,
            "header": "Superfish output, 2856 MHz\n\n  Z(cm)   Ez(MV/m)\n",
            "row": " {:.5E}\t{:.4E}\r",
        },
        {
            "row": "{:.6g};{:.5g}",
            "change": lambda lines: [line.replace(".", ",") for line in lines],
        },
    ],
)
def test_a_map_gives_the_beam_of_the_formula_that_it_samples(site, knobs, tmp_path, form):
    expected = Tracker(site.beamline).track(knobs).beam().as_dict()
    assert (
        max(
            misses(
                Tracker(with_maps(site, tmp_path, **form)).track(knobs).beam(), expected
            ).values()
        )
        < 0.15
    )


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"per_m": 1000}, r"row 841: with z in m the map is 420 m long"),
        ({"per_m": 100, "header": "z (cm)\n", "unit": "mm"}, "row 1: z is in cm"),
        (
            {"change": lambda lines: [*lines[:5], lines[2], *lines[5:]]},
            "row 6: the first column is not sorted",
        ),
        ({"change": lambda lines: ["0 nan", *lines[1:]]}, "row 1: 'nan' is not a finite number"),
        ({"change": lambda lines: [*lines[:2], "#N/A 1", *lines[3:]]}, "row 3: '#N/A' is not"),
        ({"row": "{:.6g} {:.5g} 0"}, "row 1: 3 columns"),
    ],
)
def test_a_bad_map_is_named_with_its_row_and_cause(site, tmp_path, form, message):
    with pytest.raises(InputError, match=rf"gun\.dat, {message}"):
        Tracker(with_maps(site, tmp_path, **form))


def test_a_measured_spot_and_pulse_are_emitted_as_they_are(site, knobs, tmp_path):
    y, x = np.mgrid[-40:41, -40:41]
    tifffile.imwrite(
        tmp_path / "spot.tif",
        (50 + 4000 * np.exp(-((x / 10) ** 2 + (y / 5) ** 2) / 2)).astype(np.uint16),
    )
    (tmp_path / "pulse.txt").write_text("time (ps), power\n0,1\n1,1\n2,1\n3,1\n")
    laser = revised(
        site.beamline.laser, spot_image=tmp_path / "spot.tif", pulse_file=tmp_path / "pulse.txt"
    )
    bunch = Tracker(revised(site.beamline, laser=laser)).emit(knobs)
    assert (bunch.x_m.std(), bunch.y_m.std()) == pytest.approx(
        (50e-6 * 2**0.5, 50e-6 / 2**0.5), rel=0.02
    )
    assert bunch.time_s.std() == pytest.approx(3e-12 / 12**0.5, rel=1e-3, abs=0)


def test_particles_pass_through_the_openpmd_library_and_back(site, knobs, tmp_path):
    from beamphysics import ParticleGroup

    tracker = Tracker(site.beamline)
    direct = tracker.track(knobs)
    write_particles(tmp_path / "sample.h5", direct)
    theirs = ParticleGroup(str(tmp_path / "sample.h5"))
    assert theirs["mean_kinetic_energy"] == pytest.approx(direct.beam().energy_mev * 1e6)
    assert (theirs.charge * 1e12, theirs["mean_xp"] * 1e6) == pytest.approx(
        (0.5, direct.beam().pointing_x_urad)
    )

    write_particles(tmp_path / "cathode.h5", tracker.emit(knobs))
    ParticleGroup(str(tmp_path / "cathode.h5")).write(str(tmp_path / "theirs.h5"))
    again = tracker.track(knobs, read_particles(tmp_path / "theirs.h5"))
    assert again.angles_urad == pytest.approx(direct.angles_urad, abs=0.05)
