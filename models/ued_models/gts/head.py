"""What the GTS networks' outputs mean. `xp` is torch in training, and numpy in use."""

from dataclasses import dataclass
from typing import Any

from ued_autotune.core.beamline import STEERING

# What the forward network gives: value = offset + scale × output, or the exponential of that.
# A peak's width is the root sum of squares of a signed `defocus` and a `floor`.
LINEAR = ("energy_mev", "arrival_fs", "loss")
LOGARITHMIC = (
    "floor_x_urad",
    "floor_y_urad",
    "energy_spread_rel",
    "size_x_um",
    "size_y_um",
    "duration_fs",
    "emittance_x_nm",
)
STEERED = ("pointing_x_urad", "pointing_y_urad", "position_x_um", "position_y_um")
DEFOCUS = ("defocus_x_urad", "defocus_y_urad")
OUTPUTS = (*LINEAR, *LOGARITHMIC, *STEERED, *DEFOCUS)
_DEFOCUS_URAD, _USUAL_FLOOR_URAD = 500.0, 30.0
_ROUND = [OUTPUTS.index(k if k in STEERED else k.replace("_y_", "_x_")) for k in OUTPUTS]


@dataclass(frozen=True)
class Layout:
    """The beam moves linearly with the laser, and defocuses linearly with the control `focus`.

    Where the camera sees the beam's size too (`r11_per_r12` is not 0), two more rows follow OUTPUTS:
    the divergences, which are then not the peaks' widths. Pointing is always as the camera sees it.
    """

    controls: list[str]
    focus: str | None
    is_round: bool
    r11_per_r12: float = 0.0

    @property
    def steering(self) -> list[int]:
        return [i for i, name in enumerate(self.controls) if name in STEERING]

    @property
    def inputs(self) -> list[int]:
        return [i for i, name in enumerate(self.controls) if name not in STEERING]

    @property
    def raw_outputs(self) -> int:
        return len(OUTPUTS) + len(STEERED) * len(self.steering) + (8 if self.r11_per_r12 else 2)

    def outputs(self, xp: Any, raw: Any, controls: Any, offset: Any, scale: Any) -> Any:
        """A row for each output, and a column for each row of `controls`, as `raw` has."""
        plain, count = len(LINEAR) + len(LOGARITHMIC), len(STEERED)
        end = plain + count * (len(self.steering) + 1)
        steered = 0.1 * raw[end - count : end]
        for n, column in enumerate(self.steering):
            steered = (
                steered + raw[plain + n * count : plain + (n + 1) * count] * controls[:, column]
            )
        scaled = xp.concatenate([raw[:plain], steered]) * scale[:, None] + offset[:, None]
        focus = controls[:, self.controls.index(self.focus)] if self.focus else 0.0

        def defocus(rows: Any) -> Any:
            return _DEFOCUS_URAD * xp.exp(rows[2:4]) * (0.2 * rows[:2] - focus)

        rows = [scaled[: len(LINEAR)], xp.exp(scaled[len(LINEAR) : plain]), scaled[plain:]]
        rows, order = [*rows, defocus(raw[end:])], _ROUND
        if self.r11_per_r12:
            rows.append(xp.hypot(defocus(raw[end + 4 :]), _USUAL_FLOOR_URAD * xp.exp(raw[-2:])))
            order = [*_ROUND, len(OUTPUTS), len(OUTPUTS)]
        return xp.concatenate(rows)[order] if self.is_round else xp.concatenate(rows)


def properties(xp: Any, outputs: Any) -> dict[str, Any]:
    """The forward network's outputs by name, with the beam properties that follow from them."""
    named = dict(zip(OUTPUTS, outputs, strict=False))
    for n, axis in enumerate("xy"):
        width = xp.sqrt(named[f"defocus_{axis}_urad"] ** 2 + named[f"floor_{axis}_urad"] ** 2)
        named[f"peak_width_{axis}_urad"] = width
        own = outputs[len(OUTPUTS) + n] if len(outputs) > len(OUTPUTS) else width
        named[f"divergence_{axis}_urad"] = own
    for name in ("divergence", "peak_width"):
        named[f"{name}_urad"] = xp.sqrt(named[f"{name}_x_urad"] * named[f"{name}_y_urad"])
    loss = 4 * named["loss"]
    softplus = (loss.clip(0) + xp.log1p(xp.exp(-abs(loss)))) / 4
    named["transmission"] = xp.exp(-0.1 * softplus**2)
    return named


def inverse_features(xp: Any, beams: Any) -> Any:
    """From rows of the six seen properties and the charge."""
    return xp.concatenate([beams[:, :2], xp.log(beams[:, 2:].clip(1e-9))], 1)


def inverse_controls(xp: Any, layers: Any, beams: Any, offset: Any, scale: Any) -> Any:
    """The paper's direction. A property that is NaN counts as typical."""
    features = (inverse_features(xp, beams) - offset) / scale
    return xp.tanh(layers(xp.where(features == features, features, 0.0)))
