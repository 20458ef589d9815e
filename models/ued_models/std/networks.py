"""STD-ML's networks: brightest peak, polar transform, and peak shape."""

import torch
from torch import Tensor, nn

from ued_models.layers import perceptron
from ued_models.std import shape
from ued_models.std.views import CROP_INPUTS, POLAR_INPUTS


class ShapeNetwork(nn.Module):
    """Corrects the Gaussian fit for the peaks' real shape, and says how sure the result is.

    The round profile chooses the weights with which the other harmonics move the estimates, so
    a symmetric beam cannot be given a bias. A gate closes for peaks that are Gaussian.
    """

    def __init__(self) -> None:
        super().__init__()
        self._sizes = [1, 5, shape.ESTIMATES - 1, (shape.HARMONICS - 1) * 2 * shape.RINGS]
        self.layers = perceptron(shape.PROFILE_INPUTS, 192, 192, 192, sum(self._sizes))

    def forward(
        self,
        estimates: Tensor,
        errors: Tensor,
        profile: Tensor,
        harmonics: Tensor,
        crowding: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Changes to the estimates, their errors, and the logit that the beam is not Gaussian."""
        logit, round_terms, log_errors, weights = self.layers(profile).split(self._sizes, dim=1)
        weights = weights.unflatten(1, (shape.HARMONICS - 1, -1))
        # x and y share their weights and their errors.
        linear = (torch.cat([weights[:, :1], weights], dim=1) * harmonics).sum(dim=2) * 0.1
        # Crowded peaks lean on each other, which moves them and smears them outward.
        lean = errors[:, 2:3] + 0.1 * crowding
        smear = errors[:, 4:5] + 0.05 * crowding + estimates[:, 4:5].abs()
        factors = torch.cat(
            [lean, estimates[:, 3:4], smear, torch.full_like(errors[:, 5:], 0.2)], dim=1
        )
        changes = nn.functional.pad(linear * errors[:, :5], (0, 2))
        changes = changes + nn.functional.pad(round_terms * factors, (2, 0))
        log_errors = torch.cat([log_errors[:, :1], log_errors], dim=1).clamp(-1, 8)
        return changes * torch.sigmoid(logit), errors * log_errors.exp(), logit[:, 0]


class StdNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # A peak's offset from its crop's centre and the logarithms of its widths, in crop cells.
        self.peak = perceptron(CROP_INPUTS, 128, 96, 4)
        # The peaks' radial offset and radial smear, in polar cells.
        self.polar = perceptron(POLAR_INPUTS, 96, 64, 2)
        self.shape = ShapeNetwork()
