"""GTS-ML's networks, for training. Both work on controls scaled to ±1 over the trained ranges."""

import torch
from torch import Tensor, nn

from ued_autotune.core.beam import SEEN
from ued_models.gts.head import DEFOCUS, OUTPUTS, Layout, inverse_controls
from ued_models.layers import perceptron


class ForwardNetwork(nn.Module):
    """Controls → beam."""

    offset: Tensor
    scale: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        self.layers = perceptron(len(layout.inputs), 64, 64, 64, layout.raw_outputs)
        self.register_buffer("offset", torch.zeros(len(OUTPUTS) - len(DEFOCUS)))
        self.register_buffer("scale", torch.ones(len(OUTPUTS) - len(DEFOCUS)))

    def forward(self, controls: Tensor) -> Tensor:
        raw = self.layers(2 * controls[:, self._layout.inputs]).T.contiguous()
        return self._layout.outputs(torch, raw, controls, self.offset, self.scale)


class InverseNetwork(nn.Module):
    """The six seen properties and the charge → controls."""

    offset: Tensor
    scale: Tensor

    def __init__(self, controls: int) -> None:
        super().__init__()
        self.layers = perceptron(len(SEEN) + 1, 64, 64, 64, controls)
        self.register_buffer("offset", torch.zeros(len(SEEN) + 1))
        self.register_buffer("scale", torch.ones(len(SEEN) + 1))

    def forward(self, beams: Tensor) -> Tensor:
        return inverse_controls(torch, self.layers, beams, self.offset, self.scale)


class GtsNetworks(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.to_beam = ForwardNetwork(layout)
        self.to_controls = InverseNetwork(len(layout.controls))
