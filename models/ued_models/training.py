"""One training loop for every network: a split by seed, a falling rate and early stopping."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ued_autotune.core.errors import InputError
from ued_autotune.core.parallel import Progress
from ued_models.soap import Soap

_HELD_OUT_SHARE = 0.05  # for validation, and as much again for the test
FEWEST_ROWS = 200


class Split(NamedTuple):
    train: Tensor
    validation: Tensor
    test: Tensor


def split_rows(count: int) -> Split:
    """Rows come in random order, and neighbours may share a tracker run: so split in blocks."""
    if count < FEWEST_ROWS:
        raise InputError(f"training needs at least {FEWEST_ROWS} good rows, and has {count}")
    held = math.ceil(_HELD_OUT_SHARE * count)
    return Split(*torch.arange(count).split([count - 2 * held, held, held]))


def fit(
    network: nn.Module,
    loss: Callable[[Tensor], Tensor],
    split: Split,
    epochs: int,
    name: str,
    progress: Progress,
    batch: int = 256,
    rate: float = 3e-3,
    weight_decay: float = 1e-3,
) -> None:
    """Minimise `loss(rows)`, and keep the weights that were best on the validation rows."""
    optimiser, steps = Soap(network.parameters()), epochs * math.ceil(len(split.train) / batch)
    done = np.linspace(0, 1, steps + 2)[1:-1]
    rates = iter(rate * np.minimum(done / 0.02, 1) * (1 - done))
    best, best_epoch, best_state = math.inf, 0, copy.deepcopy(network.state_dict())
    for epoch in range(epochs):
        for rows in split.train[torch.randperm(len(split.train))].split(batch):
            loss(rows).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step(next(rates), weight_decay)
        with torch.no_grad():
            validation = float(loss(split.validation))
        if validation < best:
            best, best_epoch, best_state = validation, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch > max(epochs // 3, 10):
            break
        progress(name, epoch + 1, epochs)
    progress(name, epochs, epochs)
    network.load_state_dict(best_state)
