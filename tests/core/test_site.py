import os

import pytest

from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import Goal
from ued_autotune.core.loopback import stay_on_loopback
from ued_autotune.core.site import load_site, revised


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[camera]\nblurr_urad = 3", "camera: unknown key 'blurr_urad'; did you mean 'blur_urad'"),
        ("[camera]\nblur_urad = nan", "camera.blur_urad"),
        ("[sample]\ncif = 'gone.cif'", "no such file"),
        ("version = 2", "version 2 is not one that this release reads"),
        ("[knobs]", "needs a knob"),
        ("name = ", "not valid TOML"),
        ("[camera]\nblur_urad = 7,5\n", "blur_urad = 7,5; decimals take a point"),
        ("\n", "the file is empty"),
    ],
)
def test_a_bad_site_file_says_what_is_wrong(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_site(tmp_path / "site.toml")


def test_a_new_site_only_observes(tmp_path):
    (tmp_path / "site.toml").write_text("prefix = 'GUN:'")
    assert load_site(tmp_path / "site.toml").mode == "observe"


def test_a_knob_may_have_its_own_name_and_unit(site, knobs):
    specs = dict(site.knobs)
    specs["magnet_a"] = revised(
        specs.pop("solenoid_rel"), drives="solenoid_rel", scale=0.01, limits=(15, 21)
    )
    del knobs["solenoid_rel"]
    assert revised(site, knobs=specs).controls(knobs | {"magnet_a": 18})[
        "solenoid_rel"
    ] == pytest.approx(0.18)


def test_only_loopback_addresses_are_kept(monkeypatch):
    monkeypatch.setenv("EPICS_CA_ADDR_LIST", "gateway.invalid 127.0.0.1:6000")
    stay_on_loopback()
    assert os.environ["EPICS_CA_ADDR_LIST"] == "127.0.0.1:6000"


def test_a_wish_replaces_only_the_part_that_it_names(site):
    wants = {
        want.name: want
        for want in Goal.of(site, {"energy_mev": "3,05", "duration_fs": "..300"}).wants
    }
    assert (wants["energy_mev"].low, wants["energy_mev"].high) == pytest.approx((3.0439, 3.0561))
    assert (wants["divergence_urad"].kind, wants["duration_fs"].high) == ("min", 300)


@pytest.mark.parametrize(
    "wishes",
    [
        {"energy": 3},
        {"energy_mev": "nan"},
        {"energy_mev": float("nan")},
        {"energy_mev": "4..3"},
        {"energy_mev": -1},
        {"energy_mev": ""},
        {"charge_pc": 5},
    ],
)
def test_a_senseless_wish_is_refused(site, wishes):
    with pytest.raises(InputError, match=next(iter(wishes))):
        Goal.of(site, wishes)
