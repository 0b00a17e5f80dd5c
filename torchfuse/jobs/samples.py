"""Inputs of any size, simulated from one photograph, for the demo, the profiler and the examples."""

import random
from pathlib import Path

import torch
from torch import Tensor

from torchfuse._contract import FULL_SCALE
from torchfuse.media import images
from torchfuse.training import compression, degrade

PHOTO = Path(__file__).parent.parent / "assets" / "astronaut.jpg"


def scene() -> tuple[Tensor, Tensor, Tensor]:
    """A soft struct, a sharp but unreliable prc, and their original, as (3, H, W) uint8. No model made them."""
    photo = images.read(PHOTO).pixels
    unit, rng = photo[None] / 255, random.Random(0)
    prc = degrade.sharpen(degrade.warp(unit, 0.5, 24, rng), 1.5, 0.6)
    prc = degrade.grain(prc, 0.012, rng) * torch.tensor([1.08, 1.03, 0.88]).view(3, 1, 1) + 0.02
    return compression.to_bytes(degrade.lanczos(unit, 4)[0] * 255), compression.to_bytes(prc[0] * 255), photo


def thumbnail() -> Tensor:
    """The photograph at a third of its size, after a JPEG of quality 60."""
    shrunk = compression.shrink(images.read(PHOTO).pixels[None].float(), 3)
    return compression.saved(compression.to_bytes(shrunk[0]), "JPEG", 60)


def cover(image: Tensor, channels: int, height: int, width: int) -> Tensor:
    """An RGB image repeated to any size, as grey, RGB or opaque RGBA."""
    image = image[1:2] if channels == 1 else torch.cat([image, torch.full_like(image[:1], 255)])[:channels]
    return image.repeat(1, -(-height // image.shape[1]), -(-width // image.shape[2]))[:, :height, :width]


def batch(image: Tensor, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    unit = image.to(device) / 255
    return ((unit * FULL_SCALE[dtype]).round() if dtype in FULL_SCALE else unit).to(dtype).repeat(count, 1, 1, 1)
