"""The sample, and the camera that looks at it."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ued_autotune.core.spec import SiteFile, Spec

LARGEST_FRAME_PX = 4096
Fraction = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=16, le=LARGEST_FRAME_PX)]


class Sample(Spec):
    """A crystal with `zone` along the beam, or a powder of it."""

    cif: SiteFile = Path(__file__).with_name("strontium_titanate.cif")
    zone: tuple[int, int, int] = (0, 0, 1)
    thickness_nm: Annotated[float, Field(gt=0, le=1000)] = 10.0
    rotation_deg: float = 0.0
    tilt_mrad: tuple[float, float] = (0.0, 0.0)
    mosaic_mrad: Annotated[float, Field(ge=0, le=30)] = 0.0
    polycrystalline: bool = False
    absorption: bool = True
    default_b_angstrom2: PositiveFloat = 0.6

    @model_validator(mode="after")
    def _has_a_direction(self) -> Self:
        if not any(self.zone):
            raise ValueError("the zone axis cannot be [0 0 0]")
        return self

    @property
    def is_users_own(self) -> bool:
        return self.cif.resolve() != Sample().cif.resolve()


class BeamBlock(Spec):
    """A bar that reaches from its tip, in direction `angle_deg`, to the frame's edge."""

    tip_px: tuple[float, float]
    width_px: PositiveFloat
    angle_deg: float = 90.0


class Camera(Spec):
    """An electron lands at r11 x + r12 x′; angles on the camera are that position over r12."""

    pv: str = "CAM:"
    triggered: bool = False
    pixel_maps: SiteFile | None = None
    width_px: Side = 256
    height_px: Side = 256
    pixel_urad: PositiveFloat = 12.5
    centre_px: tuple[float, float] | None = None
    rotation_deg: float = 0.0
    r11: float = 0.0
    r12_m: PositiveFloat = 1.0
    hole_radius_urad: NonNegativeFloat = 500.0
    block: BeamBlock | None = None
    blur_urad: NonNegativeFloat = 8.0
    blur_is_known: bool = True
    tail_fraction: Fraction = 0.0
    tail_urad: PositiveFloat = 60.0
    background_fraction: Fraction = 0.1
    background_urad: PositiveFloat = 1500.0
    dark_current_electrons: NonNegativeFloat = 0.0
    gain_counts: PositiveFloat = 1.0
    gain_noise_rel: NonNegativeFloat = 0.0
    offset_counts: float = 100.0
    read_noise_counts: NonNegativeFloat = 3.0
    saturation_counts: Annotated[int, Field(gt=0, le=2**32)] = 65535
    hot_pixel_fraction: Fraction = 0.0
    hot_pixel_counts: PositiveFloat = 2000.0
    stray_hits: Annotated[float, Field(ge=0, le=1e5)] = 0.0
    stray_hit_counts: PositiveFloat = 500.0

    @property
    def r11_per_r12(self) -> float:
        """The angle on the camera, in µrad, that 1 µm at the sample makes."""
        return self.r11 / self.r12_m

    @property
    def width_name(self) -> str:
        """What a frame's peak widths are a measure of."""
        return "peak_width" if self.r11 else "divergence"

    @property
    def shape(self) -> tuple[int, int]:
        return self.height_px, self.width_px

    @property
    def axis_px(self) -> tuple[float, float]:
        """The column and row at which an electron on the axis lands."""
        return self.centre_px or ((self.width_px - 1) / 2, (self.height_px - 1) / 2)
