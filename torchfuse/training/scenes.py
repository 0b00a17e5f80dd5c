"""Training scenes: a faithful output, a sharp output and their ground truth."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torchfuse._contract import FULL_SCALE
from torchfuse._pixels import luma
from torchfuse.media import images, pairing

CROP = 128
# Pixels kept in memory, at 9 bytes each. A larger set keeps one random window of every scene.
POOL = 200_000_000
ERROR_FLOOR = 1e-5  # so that a flawless struct does not get an infinite weight


class Scene(NamedTuple):
    name: str
    pixels: Tensor  # uint8 (3, 3, H, W): struct, prc, ground truth
    error: float  # of struct, over the whole scene


def struct_error(triple: Tensor) -> float:
    return luma(triple[:1] - triple[2:]).square().mean().item() + ERROR_FLOOR


def load(folders: Sequence[tuple[Path, Path, Path]], seed: int) -> list[Scene]:
    """Read (struct, prc, ground truth) folders. Ground truth that no model was run on is passed over."""
    matches: list[tuple[str, tuple[Path, ...]]] = []
    for struct, prc, truth in folders:
        outputs, complete = pairing.pair([struct, prc]), pairing.pair([struct, prc, truth])
        if outputs.problems:
            raise ValueError(outputs.problems[0])
        if missing := sorted(outputs.matches.keys() - complete.matches.keys()):
            raise ValueError(f"{outputs.matches[missing[0]][0]} needs exactly one image of its name in {truth}.")
        matches += complete.matches.items()
    share, rng = max(POOL // len(matches), (2 * CROP) ** 2), random.Random(seed)
    return [_read(name, paths, share, rng) for name, paths in matches]


def _read(name: str, paths: tuple[Path, ...], share: int, rng: random.Random) -> Scene:
    triple = torch.stack(images.read_together(paths)[0])[:, :3].expand(-1, 3, -1, -1)
    height, width = triple.shape[2:]
    if min(height, width) < CROP:
        raise ValueError(f"{paths[0]} is {width}x{height}. Training needs {CROP}x{CROP} or more; leave it out.")
    if height * width > share:
        side = int(share**0.5)
        triple = window(triple, min(side, height), min(side, width), rng)
    unit = triple.float() / FULL_SCALE[triple.dtype]
    return Scene(name, (unit * 255).round().byte(), struct_error(unit))


def window(pixels: Tensor, height: int, width: int, rng: random.Random) -> Tensor:
    top, left = rng.randint(0, pixels.shape[2] - height), rng.randint(0, pixels.shape[3] - width)
    return pixels[:, :, top : top + height, left : left + width]
