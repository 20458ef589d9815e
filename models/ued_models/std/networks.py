"""STD-ML's networks, for training: brightest peak, polar transform, and peak shape."""

from torch import nn

from ued_models.layers import perceptron
from ued_models.std.correction import SHAPE_OUTPUTS
from ued_models.std.shape import PROFILE_INPUTS
from ued_models.std.views import CROP_INPUTS, POLAR_INPUTS


class StdNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # A peak's offset from its crop's centre and the logarithms of its widths, in crop cells.
        self.peak = perceptron(CROP_INPUTS, 128, 96, 4)
        # The peaks' radial offset and radial smear, in polar cells.
        self.polar = perceptron(POLAR_INPUTS, 96, 64, 2)
        # Corrections to the Gaussian fit for the peaks' real shape, and their errors.
        self.shape = nn.ModuleDict(
            {"layers": perceptron(PROFILE_INPUTS, 192, 192, 192, SHAPE_OUTPUTS)}
        )
