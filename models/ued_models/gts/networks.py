"""GTS-ML's networks. Both work on controls scaled to ±1 over the trained ranges."""

import torch
from torch import Tensor, nn

from ued_autotune.core.beam import MEASURED
from ued_autotune.core.beamline import STEERING
from ued_models.layers import perceptron

# What the forward network gives: value = offset + scale × output, or the exponential of that.
# A divergence is the root sum of squares of a signed `defocus` and a `floor`.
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
_DEFOCUS_URAD = 500.0


class ForwardNetwork(nn.Module):
    """Controls → beam. The beam moves linearly with the laser, and defocuses linearly with `focus`."""

    offset: Tensor
    scale: Tensor

    def __init__(self, controls: list[str], focus: str | None, is_round: bool) -> None:
        super().__init__()
        self._steering = [i for i, name in enumerate(controls) if name in STEERING]
        self._others = [i for i, name in enumerate(controls) if name not in STEERING]
        self._focus, self._is_round = controls.index(focus) if focus else None, is_round
        self._sizes = [
            len(LINEAR),
            len(LOGARITHMIC),
            len(STEERED) * (len(self._steering) + 1),
            2,
            2,
        ]
        self.layers = perceptron(len(self._others), 64, 64, 64, sum(self._sizes))
        self.register_buffer("offset", torch.zeros(len(OUTPUTS) - len(DEFOCUS)))
        self.register_buffer("scale", torch.ones(len(OUTPUTS) - len(DEFOCUS)))

    def forward(self, controls: Tensor) -> Tensor:
        """One row for each of OUTPUTS, one column for each row of `controls`."""
        raw = self.layers(2 * controls[:, self._others]).T.contiguous()
        linear, logarithmic, matrix, focused_at, log_rate = raw.split(self._sizes)
        matrix = matrix.unflatten(0, (-1, len(STEERED)))
        steered = 0.1 * matrix[-1]
        for column, row in zip(self._steering, matrix, strict=False):
            steered = steered + row * controls[:, column]
        scaled = (
            torch.cat([linear, logarithmic, steered]) * self.scale[:, None] + self.offset[:, None]
        )
        linear, logarithmic, steered = scaled.split([len(LINEAR), len(LOGARITHMIC), len(STEERED)])
        away = 0.2 * focused_at - (0.0 if self._focus is None else controls[:, self._focus])
        outputs = torch.cat(
            [linear, logarithmic.exp(), steered, _DEFOCUS_URAD * log_rate.exp() * away]
        )
        return outputs[_ROUND] if self._is_round else outputs


_ROUND = [
    OUTPUTS.index(name if name in STEERED else name.replace("_y_", "_x_")) for name in OUTPUTS
]


class InverseNetwork(nn.Module):
    """The paper's direction: the six measured properties and the charge → controls."""

    offset: Tensor
    scale: Tensor

    def __init__(self, controls: int) -> None:
        super().__init__()
        self.layers = perceptron(len(MEASURED) + 1, 64, 64, 64, controls)
        self.register_buffer("offset", torch.zeros(len(MEASURED) + 1))
        self.register_buffer("scale", torch.ones(len(MEASURED) + 1))

    @staticmethod
    def features(beams: Tensor) -> Tensor:
        return torch.cat([beams[:, :2], beams[:, 2:].clamp_min(1e-9).log()], dim=1)

    def forward(self, beams: Tensor) -> Tensor:
        """A property that is NaN counts as typical."""
        return self.layers(
            ((self.features(beams) - self.offset) / self.scale).nan_to_num(0.0)
        ).tanh()


class GtsNetworks(nn.Module):
    def __init__(self, controls: list[str], focus: str | None, is_round: bool) -> None:
        super().__init__()
        self.to_beam = ForwardNetwork(controls, focus, is_round)
        self.to_controls = InverseNetwork(len(controls))


def properties(outputs: Tensor) -> dict[str, Tensor]:
    """The forward network's outputs by name, with the beam properties that follow from them."""
    named = dict(zip(OUTPUTS, outputs, strict=True))
    for axis in "xy":
        parts = named[f"defocus_{axis}_urad"], named[f"floor_{axis}_urad"]
        named[f"divergence_{axis}_urad"] = torch.hypot(*parts)
    named["transmission"] = torch.exp(-0.1 * nn.functional.softplus(named["loss"], 4) ** 2)
    return named
