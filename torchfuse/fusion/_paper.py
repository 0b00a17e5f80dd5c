"""Stages 1 and 2 of Kim and Nah: match lightness, then keep struct along its edges."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from kornia.color import lab_to_rgb, rgb_to_lab
from kornia.filters import spatial_gradient
from torch import Tensor

from torchfuse._pixels import clip, extend, is_eager_cpu, luma, to_unit
from torchfuse.fusion._kornia import LeanOps

DILATION = 7
# Below these an image counts as flat: what is left is rounding, which normalising would blow up.
FLAT_LIGHTNESS = 1e-3  # standard deviation of L, on 0..100
FLAT_EDGE = 1e-5  # largest Sobel response, on colours in 0..1
STRIP_PIXELS = 2**16


class Stages(NamedTuple):
    blend: Tensor
    corrected: Tensor
    edge_mask: Tensor


def run(struct: Tensor, prc: Tensor, low: float, high: float, *, match: bool) -> Stages:
    """Both stages on grey or RGB floats in low..high, or stage 2 alone without ``match``."""
    prc = match_lightness(struct, prc, low, high) if match else prc
    mask = edge_mask(to_unit(struct, low, high))
    return Stages(torch.lerp(prc, struct, mask), prc, mask)


def match_lightness(struct: Tensor, prc: Tensor, low: float, high: float) -> Tensor:
    """Stage 1: give prc's L the mean and standard deviation of struct's."""

    def labs(images: Tensor) -> Iterator[Tensor]:
        return (_lab(to_unit(strip, low, high)) for strip in _strips(images))

    wanted_mean, wanted_variance = _mean_and_variance([lab[:, :1] for lab in labs(struct)])
    prc_labs = list(labs(prc))
    mean, variance = _mean_and_variance([lab[:, :1] for lab in prc_labs])
    contrast = torch.where(
        variance > FLAT_LIGHTNESS**2, _root(wanted_variance / variance.clamp(min=FLAT_LIGHTNESS**2)), 1.0
    )

    def matched(lab: Tensor) -> Tensor:
        lab = torch.cat([clip((lab[:, :1] - mean) * contrast + wanted_mean, 0, 100), lab[:, 1:]], 1)
        with LeanOps():
            rgb = lab_to_rgb(lab)
        rgb = luma(rgb) if prc.shape[1] == 1 else rgb
        return rgb if (low, high) == (0, 1) else rgb * (high - low) + low

    return torch.cat([matched(lab) for lab in prc_labs], 2)


def edge_mask(struct: Tensor) -> Tensor:
    """Stage 2's weight of struct: its Sobel magnitude over the image's largest, dilated."""
    grey = luma(struct)
    with LeanOps():
        across, down = spatial_gradient(grey, normalized=False).unbind(2)
    energy = across * across + down * down  # the root is monotonic, so it can wait
    peak = energy.amax((2, 3), keepdim=True)
    return _root(_dilate(energy) * ((peak > FLAT_EDGE**2) / peak.clamp(min=FLAT_EDGE**2)))


def _lab(images: Tensor) -> Tensor:
    rgb = clip(images, 0, 1).expand(-1, 3, -1, -1)
    with LeanOps():
        return rgb_to_lab(rgb)


def _strips(images: Tensor) -> tuple[Tensor, ...]:
    """Eager Lab makes dozens of temporaries. On a CPU, small ones stay in the cache."""
    if not is_eager_cpu(images):
        return (images,)
    return images.split(max(STRIP_PIXELS // max(len(images) * images.shape[3], 1), 1), 2)


def _mean_and_variance(strips: list[Tensor]) -> tuple[Tensor, Tensor]:
    def mean(parts: list[Tensor]) -> Tensor:
        # Row by row, the order of the additions depends on neither the strips nor the size of the batch.
        return torch.cat([part.mean(3, keepdim=True) for part in parts], 2).mean(2, keepdim=True)

    centre = mean(strips)
    return centre, mean([(strip - centre).square() for strip in strips])


def _root(values: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    if not values.requires_grad:
        return values.sqrt()
    return values.clamp(min=1e-20).sqrt() * (values > 0)


def _dilate(plane: Tensor) -> Tensor:
    """A square max-pool, one axis at a time, with a window that doubles at each step."""
    plane = extend(plane, [DILATION // 2] * 4)
    for dim in (2, 3):
        window = 1
        while window < DILATION:
            step = min(window, DILATION - window)
            length = plane.shape[dim] - step
            plane = torch.maximum(plane.narrow(dim, 0, length), plane.narrow(dim, step, length))
            window += step
    return plane
