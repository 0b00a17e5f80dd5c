"""Training crops, varied to stand for models, scales and kinds of picture that the scenes do not hold."""

import random
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfuse._pixels import luma
from torchfuse.training import degrade, drawings
from torchfuse.training.scenes import CROP, Scene, struct_error, window

DRAWN = 0.1  # share of crops that are drawings
VARIED = 0.35  # share of the rest that stand for other models and scales


def crops(scenes: Sequence[Scene], rng: random.Random) -> Iterator[tuple[Tensor, float]]:
    """Endless (3, 3, CROP, CROP) triples, each with the error that struct would have over its whole scene."""
    while True:
        for scene in rng.sample(scenes, len(scenes)):
            if rng.random() < DRAWN:
                triple = _turn(_drawing(rng), rng)
                yield triple, struct_error(triple)
            if rng.random() < VARIED:
                triple, error = _varied(scene, rng)
            else:
                triple, error = window(scene.pixels, CROP, CROP, rng) / 255, scene.error
            yield _turn(triple, rng), error


def _turn(triple: Tensor, rng: random.Random) -> Tensor:
    triple = triple.flip([dim for dim in (2, 3) if rng.random() < 0.5])
    return triple.transpose(2, 3) if rng.random() < 0.5 else triple


def _varied(scene: Scene, rng: random.Random) -> tuple[Tensor, float]:
    # Shrinking a x4 scene leaves the models about as much to invent as at x2, and enlarging it as at x8.
    side = min(rng.choice([CROP // 2, CROP, CROP, CROP, 2 * CROP]), *scene.pixels.shape[2:])
    original = window(scene.pixels, side, side, rng) / 255
    triple = F.interpolate(original, (CROP, CROP), mode="bicubic", antialias=True)
    if rng.random() < 0.3:
        triple = triple[:, rng.sample(range(3), 3)]
    if rng.random() < 0.1:
        triple = luma(triple).expand(-1, 3, -1, -1)
    struct, prc, truth = triple.split(1)
    if rng.random() < 0.4:
        struct = degrade.lanczos(struct, rng.choice([2, 4, 4, 8]))
    elif rng.random() < 0.2:
        struct = struct.lerp(truth, rng.uniform(0.2, 0.7))  # a better faithful model
    triple = _eight_bits(torch.cat([struct, _other_model(prc, rng), truth]))
    return triple, scene.error * struct_error(triple) / struct_error(original)


def _other_model(prc: Tensor, rng: random.Random) -> Tensor:
    if rng.random() < 0.25:
        prc = degrade.warp(prc, rng.uniform(0.3, 1.5), 32, rng)
    if rng.random() < 0.25:
        prc = degrade.sharpen(prc, rng.uniform(0.7, 2), rng.uniform(-0.8, 1))
    if rng.random() < 0.2:
        prc = degrade.grain(prc, rng.uniform(0.005, 0.03), rng)
    return degrade.tint(prc, 0.03, rng) if rng.random() < 0.5 else prc


def _drawing(rng: random.Random) -> Tensor:
    """Faithful models get drawings nearly right. Sharp ones move lines, erase screens and add contrast."""
    truth = drawings.draw(CROP, rng)
    plain = degrade.lanczos(truth, rng.choice([2, 4, 4]))
    struct = plain.lerp(degrade.soften(truth, rng.uniform(0.4, 0.9)), rng.choice([0, 0.5, 0.8, 1]))
    prc = degrade.soften(truth, rng.uniform(0.3, 1.5))
    prc = degrade.sharpen(degrade.warp(prc, rng.uniform(0.3, 1.6), rng.choice([4, 8, 16]), rng), 1.5, rng.uniform(0, 2))
    prc = prc.clamp(truth.amin((2, 3), keepdim=True), truth.amax((2, 3), keepdim=True))
    return _eight_bits(torch.cat([struct, _other_model(prc, rng), truth]))


def _eight_bits(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round() / 255
