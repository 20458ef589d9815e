"""What stands between the cathode (z = 0) and the sample."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ued_autotune.core.errors import unknown_name
from ued_autotune.core.spec import SiteFile, Spec

CHARGE = "charge_pc"
GUN = ("gun_amplitude_rel", "gun_phase_deg")
STEERING = ("laser_x_um", "laser_y_um")
METRES_PER = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "in": 0.0254}


class Plateau(Spec):
    """weight × [tanh((z + half_length) / edge) − tanh((z − half_length) / edge)]"""

    half_length_m: PositiveFloat
    edge_m: PositiveFloat
    weight: float = 1.0


class Element(Spec):
    """A round element, whose on-axis field is a sum of plateaus or a two-column map."""

    plateaus: tuple[Plateau, ...] = ()
    field_map: SiteFile | None = None
    map_z_unit: Literal["m", "cm", "mm", "um", "in"] | None = None
    end_m: PositiveFloat | None = None

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if bool(self.plateaus) == (self.field_map is not None):
            raise ValueError("give either plateaus or field_map")
        return self


class Gun(Element):
    frequency_mhz: Annotated[float, Field(ge=50, le=20_000)]
    peak_field_mv_per_m: Annotated[float, Field(gt=0, le=1000)] | None = None
    cathode_field_mv_per_m: Annotated[float, Field(gt=0, le=1000)] | None = None

    @model_validator(mode="after")
    def _has_one_strength(self) -> Self:
        if (self.peak_field_mv_per_m is None) == (self.cathode_field_mv_per_m is None):
            raise ValueError("give either peak_field_mv_per_m or cathode_field_mv_per_m")
        return self


class Solenoid(Element):
    """Its field is `peak_field_t` times the control `<name>_rel`. `z_m` places the shape's zero."""

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")] = "solenoid"
    z_m: float
    peak_field_t: Annotated[float, Field(ge=-20, le=20)]
    offset_x_um: float = 0.0
    offset_y_um: float = 0.0
    tilt_x_mrad: Annotated[float, Field(ge=-50, le=50)] = 0.0
    tilt_y_mrad: Annotated[float, Field(ge=-50, le=50)] = 0.0

    @property
    def control(self) -> str:
        return f"{self.name}_rel"

    @property
    def is_aligned(self) -> bool:
        return not (self.offset_x_um or self.offset_y_um or self.tilt_x_mrad or self.tilt_y_mrad)


class Quadrupole(Spec):
    """A stray quadrupole: By = gradient × x and Bx = gradient × y, turned by `angle_deg`."""

    z_m: PositiveFloat
    length_m: PositiveFloat
    gradient_t_per_m: float
    angle_deg: float = 0.0


class Aperture(Spec):
    z_m: PositiveFloat
    radius_mm: PositiveFloat
    offset_x_um: float = 0.0
    offset_y_um: float = 0.0


class Laser(Spec):
    """The pulse on the cathode. The control `laser_sigma_um` is √(σx σy) of any spot."""

    duration_fwhm_fs: Annotated[float, Field(gt=0, le=1e5)] = 250.0
    pulse: Literal["gaussian", "flat_top"] = "gaussian"
    pulse_file: SiteFile | None = None
    spot: Literal["gaussian", "flat_top"] = "gaussian"
    spot_cut_sigma: PositiveFloat = 3.0
    spot_image: SiteFile | None = None
    aspect: PositiveFloat = 1.0
    angle_deg: float = 0.0
    mean_transverse_energy_ev: NonNegativeFloat = 0.15


class Beamline(Spec):
    sample_z_m: Annotated[float, Field(gt=0, le=30)]
    pipe_radius_mm: PositiveFloat = 15.0
    gun: Gun
    solenoids: tuple[Solenoid, ...] = ()
    quadrupoles: tuple[Quadrupole, ...] = ()
    apertures: tuple[Aperture, ...] = ()
    laser: Laser = Laser()
    fixed: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.control_names)) < len(self.control_names):
            raise ValueError("each solenoid needs a name of its own")
        for name in self.fixed:
            if name not in self.control_names:
                raise ValueError(unknown_name("control", name, self.control_names))
        for aperture in self.apertures:
            if aperture.z_m > self.sample_z_m:
                raise ValueError(f"the aperture at z_m = {aperture.z_m:g} is behind the sample")
        return self

    @property
    def control_names(self) -> tuple[str, ...]:
        """The quantities that a knob can drive."""
        lenses = (solenoid.control for solenoid in self.solenoids)
        return (*STEERING, "laser_sigma_um", *GUN, *lenses, CHARGE)

    @property
    def fixed_controls(self) -> dict[str, float]:
        """The values of controls that no knob drives."""
        return dict.fromkeys((*STEERING, "gun_amplitude_rel"), 0.0) | {CHARGE: 0.5} | self.fixed

    @property
    def is_round(self) -> bool:
        """Whether the beam keeps its rotational symmetry about its own centroid."""
        return self.laser.aspect == 1 and not self.laser.spot_image and not self.quadrupoles

    def made_round(self) -> Self:
        """The nearest beamline that the r–z solver can track."""
        laser = self.laser.model_copy(update={"aspect": 1.0, "spot_image": None})
        return self.model_copy(update={"laser": laser, "quadrupoles": ()})

    @property
    def is_aligned(self) -> bool:
        centred = not any(hole.offset_x_um or hole.offset_y_um for hole in self.apertures)
        return centred and all(solenoid.is_aligned for solenoid in self.solenoids)
