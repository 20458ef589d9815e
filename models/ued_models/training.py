"""One training loop for every network: a falling rate, early stopping, and checkpoints."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ued_autotune.core.errors import InputError
from ued_autotune.core.files import whole_file
from ued_autotune.core.parallel import Progress, no_progress
from ued_autotune.core.units import Array
from ued_models.soap import Soap

_HELD_OUT_SHARE = 0.05  # for validation, and as much again for the test
FEWEST_ROWS = 200
_BATCH = 512
_CHECKPOINT_EVERY_S = 5.0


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


def epochs_for(steps: int, rows: int) -> int:
    return max(steps // math.ceil(rows / _BATCH), 1)


@dataclass
class Trainer:
    """With a folder for `checkpoints`, the same training goes on where it was interrupted.

    `curves` gets, for each network, a row an epoch: the training loss and the validation loss.
    """

    seed: int = 0
    progress: Progress = no_progress
    checkpoints: Path | None = None
    curves: dict[str, list[list[float]]] = field(default_factory=dict)
    device: str = field(default_factory=lambda: "cuda" if torch.cuda.is_available() else "cpu")

    def tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Seeded, and on one thread: these networks are too small to gain from more."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(self.seed)
                yield
        finally:
            torch.set_num_threads(threads)

    def fit(
        self,
        name: str,
        network: nn.Module,
        loss: Callable[[Tensor], Tensor],
        split: Split,
        epochs: int,
        rate: float = 3e-3,
        weight_decay: float = 1e-3,
    ) -> None:
        """Minimise `loss(rows)`, and keep the weights that were best on the validation rows."""
        path = self.checkpoints and self.checkpoints / f"{name}.safetensors"
        curve = self.curves[name] = _resumed(path, network)
        optimiser, batches = Soap(network.parameters()), math.ceil(len(split.train) / _BATCH)
        done = np.linspace(0, 1, epochs * batches + 2)[1 + len(curve) * batches : -1]
        # The optimiser's own state is not kept, so the rate warms up again after an interruption.
        rates = iter(rate * np.minimum((done - done[:1] + 1e-4) / 0.02, 1) * (1 - done))
        best, best_epoch = min(((row[1], n) for n, row in enumerate(curve)), default=(math.inf, 0))
        best_state, saved_s = copy.deepcopy(network.state_dict()), time.monotonic()
        for epoch in range(len(curve), epochs):
            if epoch - best_epoch > max(epochs // 3, 10):
                break
            losses = []
            for rows in split.train[torch.randperm(len(split.train))].split(_BATCH):
                (value := loss(rows)).backward()
                losses.append(value.detach())
                nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
                optimiser.step(next(rates), weight_decay)
            with torch.no_grad():
                curve.append([float(torch.stack(losses).mean()), float(loss(split.validation))])
            if curve[-1][1] < best:
                best, best_epoch, best_state = (
                    curve[-1][1],
                    epoch,
                    copy.deepcopy(network.state_dict()),
                )
            if time.monotonic() - saved_s > _CHECKPOINT_EVERY_S:
                _save(path, best_state, curve)
                saved_s = time.monotonic()
            self.progress(name, epoch + 1, epochs)
        _save(path, best_state, curve)
        self.progress(name, epochs, epochs)
        network.load_state_dict(best_state)


def _resumed(path: Path | None, network: nn.Module) -> list[list[float]]:
    if not (path and path.exists()):
        return []
    state = safetensors.torch.load_file(path)
    curve = state.pop("curve").tolist()
    network.load_state_dict(state)
    return curve


def _save(path: Path | None, state: dict[str, Tensor], curve: list[list[float]]) -> None:
    if path:
        with whole_file(path) as partial:
            safetensors.torch.save_file(state | {"curve": torch.tensor(curve)}, partial)
