import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ued_autotune.core.curves import read_curve
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import check_output, whole_file
from ued_autotune.core.tables import read_table, write_csv

KNOWN = ["laser_x_um", "gun_phase_deg", "note"]


def numbers(folder, text):
    (folder / "t.csv").write_bytes(text.encode())
    return read_table(folder / "t.csv", KNOWN, KNOWN[:2]).numbers(KNOWN[:2])


@pytest.mark.parametrize(
    "text",
    [
        "laser_x_um,gun_phase_deg\n-1.5,20\n",
        "\ufefflaser_x_um,gun_phase_deg\r\n-1.5,20\r\n",
        "laser_x_um;gun_phase_deg\n-1,5;20\n",
        'laser_x_um,gun_phase_deg\n"-1,5",20\n',
        "Laser X (µm)\tGUN_PHASE_DEG\n−1.5\t2e1\n",
        "Scan of laser_x_um, on Monday\n\nlaser_x_um,gun_phase_deg,\n,,\n -1.5 , 20 ,\n\n",
        "laser_x_um,gun_phase_deg,Remarks\n-1.5,20,after lunch\n",
        "# laser_x_um  gun_phase_deg\n  -1.5    20\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert numbers(tmp_path, text) == [{"laser_x_um": -1.5, "gun_phase_deg": 20}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("laser_x_mm,gun_phase_deg\n1,2\n", r"row 1: unknown column 'laser_x_mm'.*'laser_x_um'"),
        (
            "laser_x_um,gun_phase_deg\n1,2\n\n1,nan\n",
            r"row 4, gun_phase_deg: 'nan' is not a finite",
        ),
        ("laser_x_um,gun_phase_deg\n# a note\n1,2\n#VALUE!,2\n", "row 4, laser_x_um: '#VALUE!'"),
        ("laser_x_um,gun_phase_deg\n1\n", "row 2, gun_phase_deg: the cell is empty"),
        ("laser_x_um,gun_phase_deg\n1,5,20\n", "row 2: a value has no column name"),
        ("laser_x_um;gun_phase_deg\n1,250;20\n", "decimals or thousands"),
        ("laser_x_um;gun_phase_deg\n1.250;20,5\n", "point in '1.250' could mark decimals"),
        ("note,laser_x_um,gun_phase_deg\na,1,2\nb,1,2\nTotal,2,4\n", "row 4: 'Total' looks like"),
        ("laser_x_um,laser_x_um\n1,2\n", "appears twice"),
        ("laser_x_um\n1\n", "no column for gun_phase_deg"),
        ("laser_x_um,gun_phase_deg\n", "no rows"),
        ("", "no header"),
    ],
)
def test_a_bad_table_is_named_with_its_row_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        numbers(tmp_path, text)


@given(st.lists(st.tuples(*[st.floats(-1e9, 1e9, allow_subnormal=False)] * 2), min_size=1))
def test_what_we_write_we_read(tmp_path_factory, pairs):
    rows, text = [dict(zip(KNOWN, pair, strict=False)) for pair in pairs], io.StringIO()
    write_csv(text, rows)
    assert numbers(tmp_path_factory.getbasetemp(), text.getvalue()) == [
        pytest.approx(row, rel=1e-9) for row in rows
    ]


@given(st.text('12.,;e-"\t \r\n#\0x', max_size=60))
def test_any_text_gives_numbers_or_a_message(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    for read in (
        lambda: numbers(folder, "laser_x_um,gun_phase_deg\n" + text),
        lambda: read_curve(folder / "t.csv"),
    ):
        try:
            assert read()
        except InputError as error:
            assert "t.csv" in str(error)


def test_text_is_not_written_as_a_formula():
    text = io.StringIO()
    write_csv(text, [{"note": "=1+1", "x": -2.0}])
    assert text.getvalue().splitlines()[1] == "'=1+1,-2"


def test_outputs_are_whole_and_never_the_input(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(RuntimeError), whole_file(path) as partial:
        partial.write_text("half")
        raise RuntimeError
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="an input too"):
        check_output(path, [tmp_path / "." / "out.csv"])
