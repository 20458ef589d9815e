import pytest

import ued_autotune as ued


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"laser_sigma_um": 120, "solenoid_rel": 0.17, "gun_phase_deg": 35},
        {"charge_pc": 0.05, "laser_x_um": -90},
    ],
)
def test_inferred_knobs_tracked_again_give_the_beam(site, knobs, changes):
    knobs |= changes
    wanted = ued.track(knobs)
    answer = ued.infer(wanted, charge_pc=knobs["charge_pc"])
    again = ued.track(knobs | {name: answer[name] for name in site.tuned_knobs})
    assert answer["status"] == "ok"
    assert again.divergence_urad == pytest.approx(wanted.divergence_urad, rel=0.03)
    assert again.energy_mev == pytest.approx(wanted.energy_mev, rel=3e-4)
    assert again.pointing_x_urad == pytest.approx(wanted.pointing_x_urad, abs=3)
    assert all(
        abs(answer[name] - knobs[name]) < 3 * answer[f"{name}_err"] for name in site.tuned_knobs
    )


def test_errors_show_what_is_left_open():
    answer = ued.infer({"energy_mev": 3.0})
    assert answer["solenoid_rel_err"] > 0.01 and answer["laser_x_um_err"] > 60


def test_a_beam_that_no_setting_gives_is_called_unreachable():
    assert ued.infer({"energy_mev": 4.0, "divergence_urad": 30})["status"] == "unreachable"
