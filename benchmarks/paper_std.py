"""The paper's sample-to-detector experiments, with its LeNet on our frames. `paper.py` runs them."""

import itertools
import time
from dataclasses import replace

import numpy as np
import torch
from common import show
from diagnostics import RENDERER, SEED, SITE
from scipy.ndimage import map_coordinates
from torch import nn

import ued_autotune as ued
from ued_autotune.core.beam import MEASURED
from ued_models.dataset import part_count
from ued_models.std.recipe import BeamRanges, training_recipe

_BATCH, _EPOCHS, _FRAMES, _TEST_FRAMES = 50, 10, 10_000, 1000
# The paper's: 36 µrad of jitter, and a peak that stays within 64² pixels to 5σ.
_PAPER_BEAMS = BeamRanges(divergence_urad=(12, 55), energy_mev=(2.97, 3.03), charge_pc=(0.5, 0.5))
_JITTER_URAD, _PEAK = 36.0, np.s_[22:86, 169:233]


def lenet(shape, outputs):
    """Two convolutions and three full layers. Its strides of 2 are what lets it train on a CPU."""
    front = nn.Sequential(
        *(nn.Conv2d(1, 6, 5, 2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5, 2), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
    )
    width = front(torch.zeros(1, 1, *shape)).shape[1]
    back = nn.Linear(width, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, outputs)
    return nn.Sequential(front, *back).to(memory_format=torch.channels_last)


def trained(batches, steps, low, high):
    """A function from images to labels, and the seconds that its training took."""

    def inputs(images):
        return torch.from_numpy(np.arcsinh((images[:, None] - np.float32(100)) / 10) / 3)

    torch.manual_seed(0)
    first, began_s = next(batches), time.process_time()
    network = lenet(first[0].shape[1:], len(low))
    optimiser = torch.optim.Adam(network.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)
    for images, labels in itertools.islice(itertools.chain([first], batches), steps):
        wanted = torch.tensor((labels - low) / (high - low), dtype=torch.float32)
        optimiser.zero_grad()
        nn.functional.mse_loss(network(inputs(images)), wanted).backward()
        optimiser.step()
        rates.step()

    @torch.no_grad()
    def read(images):
        parts = [network(inputs(each)) for each in np.array_split(images, len(images) // _BATCH)]
        return low + (high - low) * torch.cat(parts).numpy()

    return read, time.process_time() - began_s


def rms(misses):
    return np.sqrt(np.mean(np.square(misses), axis=0))


def values(beams):
    return np.array([[getattr(beam, name) for name in MEASURED] for beam in beams])


def plain():
    """Two passes over the Gaussian frames that our own model was trained on."""
    recipe, rng = training_recipe(SITE, 200_000, 0), np.random.default_rng(SEED)
    parts = [part for part in range(part_count(recipe)) if not recipe.is_tracked(part)]

    def batches():
        for part in parts * 2:
            labels, frames = zip(*recipe.frames(part, RENDERER), strict=True)
            yield from zip(np.split(np.array(frames), 2), np.split(values(labels), 2), strict=True)

    low, high = values(recipe.ranges.beam(np.full(7, end)) for end in (0.0, 1.0))
    low[2:4], high[2:4] = recipe.ranges.divergence_urad
    read = trained(batches(), 4 * len(parts), low, high)[0]
    beams = [BeamRanges().beam(point) for point in rng.random((_TEST_FRAMES, 7))]
    frames = np.array([RENDERER.frame(beam, rng) for beam in beams])
    found, truth = [ued.diagnose(frame) for frame in frames], values(beams)
    is_read = [beam.ok for beam in found]
    theirs, ours = ((each - truth)[is_read] for each in (read(frames), values(found)))
    is_resolved = [not beam.energy_spread_is_bound for beam in found if beam.ok]
    theirs, ours = (np.r_[rms(each), rms(each[is_resolved, 5])] for each in (theirs, ours))
    show(
        [f"rms miss, {sum(is_read)} frames", *MEASURED, "the spread, where we resolve it"],
        [["LeNet", *theirs], ["ours, a bound as its value", *ours], ["ratio", *(theirs / ours)]],
    )


def _polar(frame, x_urad, y_urad):
    """The ring through the {110} peaks, about this centre."""
    radius, angle = np.meshgrid(np.arange(80, 128), np.linspace(0, 2 * np.pi, 256), indexing="ij")
    ring = radius * np.exp(1j * angle) + complex(x_urad, y_urad) / 12.5 + 127.5 * (1 + 1j)
    return map_coordinates(frame, [ring.imag, ring.real], np.float32, order=1, cval=100)


def _test_miss(images, labels):
    """As a share of each label's range; and the seconds of training."""
    rng, low, high = np.random.default_rng(0), labels.min(axis=0), labels.max(axis=0)
    rows = np.concatenate([rng.permutation(_FRAMES - _TEST_FRAMES) for _ in range(_EPOCHS)])
    batches = ((images[each], labels[each]) for each in rows.reshape(-1, _BATCH))
    read, took_s = trained(batches, len(rows) // _BATCH, low, high)
    return *(rms(read(images[-_TEST_FRAMES:]) - labels[-_TEST_FRAMES:]) / (high - low)), took_s


def views():
    """The brightest peak against the whole frame, and the polar transform's four cases."""
    rng, beams = np.random.default_rng(SEED), []
    for point in rng.random((_FRAMES, 7)):
        x, y = rng.normal(0, _JITTER_URAD, 2)
        own = {"pointing_x_urad": x, "pointing_y_urad": y, "energy_spread_rel": 0.02 * point[5]}
        beams.append(replace(_PAPER_BEAMS.beam(point), **own))
    frames, labels = np.array([RENDERER.frame(beam, rng) for beam in beams]), values(beams)
    show(
        ["rms miss over the range", *MEASURED[:4], "training, s"],
        [
            ["A: the whole frame", *_test_miss(frames, labels[:, :4])],
            ["B: the brightest peak", *_test_miss(frames[:, *_PEAK], labels[:, :4])],
        ],
    )
    rows = []
    for case, removed in {"I": (0, 0), "II": (0, 1), "III": (1, 0), "IV": (1, 1)}.items():
        pairs = zip(frames, labels[:, :2] * removed, strict=True)
        images = np.array([_polar(frame, *centre) for frame, centre in pairs])
        rows.append([case, _test_miss(images, labels[:, 5:])[0]])
    show(["polar transform", "the spread's rms miss over its range"], rows)
