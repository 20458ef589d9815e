import h5py
import numpy as np
import pytest
import tifffile

from ued_autotune.core.errors import InputError
from ued_autotune.core.frame_files import read_frames

STACK = np.arange(12 * 20 * 30, dtype=np.uint16).reshape(12, 20, 30)


def test_every_container_gives_the_same_frames(tmp_path):
    tifffile.imwrite(tmp_path / "a.TIF", STACK)
    np.save(tmp_path / "a.npy", STACK.astype(">f4"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/data/data"], file["entry/dark"] = STACK, STACK[0]
    (tmp_path / "many").mkdir()
    for number, frame in enumerate(STACK):
        tifffile.imwrite(tmp_path / "many" / f"shot{number}.tif", frame)
    for name in ("a.TIF", "a.npy", "a.h5", "many"):
        assert np.array_equal([frame.pixels for frame in read_frames([tmp_path / name])], STACK)


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.h5"])
def test_a_truncated_file_is_never_read_as_a_shorter_one(tmp_path, name):
    tifffile.imwrite(tmp_path / "a.tif", STACK)
    np.save(tmp_path / "a.npy", STACK)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = STACK
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=name):
        list(read_frames([tmp_path / name]))


def test_colour_and_pickles_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "rgb.tif", np.zeros((20, 30, 3), np.uint8))
    np.save(tmp_path / "objects.npy", np.array([[{}]], object))
    for name, message in (("rgb.tif", "colour"), ("objects.npy", "objects")):
        with pytest.raises(InputError, match=message):
            list(read_frames([tmp_path / name]))
