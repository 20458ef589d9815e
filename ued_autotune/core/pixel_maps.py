"""What a calibration knows of each pixel, in HDF5."""

from pathlib import Path
from typing import NamedTuple

from ued_autotune.core.errors import InputError, check_version
from ued_autotune.core.files import whole_file
from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array

PIXEL_MAPS_FORMAT = 1


class PixelMaps(NamedTuple):
    is_usable: Array
    dark_counts: Array  # above the camera's offset


def write_pixel_maps(path: Path, maps: PixelMaps) -> None:
    import h5py

    with whole_file(path) as partial, h5py.File(partial, "w") as file:
        file.attrs["version"] = PIXEL_MAPS_FORMAT
        for name, values in maps._asdict().items():
            file.create_dataset(name, data=values, compression="gzip")


def read_pixel_maps(camera: Camera) -> PixelMaps | None:
    if (path := camera.pixel_maps) is None:
        return None
    import h5py

    try:
        with h5py.File(path, "r") as file:
            check_version(path, "pixel maps", file.attrs["version"], PIXEL_MAPS_FORMAT)
            if (shape := file["is_usable"].shape) != camera.shape:
                raise InputError(f"{path}: made for frames of {shape}, not {camera.shape}")
            return PixelMaps(
                file["is_usable"][()].astype(bool), file["dark_counts"][()].astype("f4")
            )
    except (OSError, KeyError) as error:
        raise InputError(f"{path}: damaged, or not a calibration's pixel maps: {error}") from None
