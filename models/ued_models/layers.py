"""The building block of every network here."""

import itertools

from torch import nn

from ued_autotune.core.units import Array


def perceptron(*widths: int) -> nn.Sequential:
    """Fully connected layers, smooth throughout so that they can be differentiated and fitted."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


def arrays_of(network: nn.Module) -> dict[str, Array]:
    return {name: values.detach().cpu().numpy() for name, values in network.state_dict().items()}
