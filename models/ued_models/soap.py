"""The SOAP optimiser: Adam in the eigenbasis of each layer's gradient covariances."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _SQUARES = 0.95, 0.99
_STEPS_PER_BASIS = 40
_LARGEST_ROTATED_SIDE = 256


class Soap:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._layers = [_Layer(each) for each in parameters if each.requires_grad]
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float, weight_decay: float) -> None:
        """Use up the parameters' gradients."""
        self._steps += 1
        unbiased = (1 - _SQUARES**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for layer in self._layers:
            change = layer.direction(renew_basis=self._steps % _STEPS_PER_BASIS == 1)
            layer.weights.mul_(1 - rate * weight_decay).sub_(change, alpha=rate * unbiased)
            layer.weights.grad = None


class _Layer:
    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self._mean, self._squares = torch.zeros_like(weights), torch.zeros_like(weights)
        sides = enumerate(weights.shape if weights.ndim == 2 else ())
        self._covariances = {
            k: weights.new_zeros(n, n) for k, n in sides if n <= _LARGEST_ROTATED_SIDE
        }
        self._bases: dict[int, Tensor] = {}

    def direction(self, renew_basis: bool) -> Tensor:
        gradient = self.weights.grad
        assert gradient is not None
        for side, covariance in self._covariances.items():
            rows = gradient.T if side else gradient
            covariance.addmm_(rows, rows.T, beta=_SQUARES, alpha=1 - _SQUARES)
            if renew_basis:
                self._bases[side] = torch.linalg.eigh(covariance.double())[1].float()
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._squares.lerp_(self._turned(gradient).square(), 1 - _SQUARES)
        step = self._turned(self._mean) / (self._squares.sqrt() + 1e-10)
        return self._turned(step.clamp_(-3, 3), back=True)

    def _turned(self, values: Tensor, back: bool = False) -> Tensor:
        for side, basis in self._bases.items():
            basis = basis.T if back else basis
            values = values @ basis if side else basis.T @ values
        return values
