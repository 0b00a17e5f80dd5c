"""Resample many windows of a batch at once."""

import torch
from torch import Tensor


def sample(images: Tensor, index: Tensor, ys: Tensor, xs: Tensor, low: float, high: float) -> Tensor:
    """Read image ``index[i]`` bilinearly at rows ``ys[i]`` and columns ``xs[i]``, as float32 RGB in 0..1.

    Outside the image is black. Only the pixels that are needed are read, whatever the image's size.
    """
    (rows, row_weights), (columns, column_weights) = _taps(ys, images.shape[2]), _taps(xs, images.shape[3])
    unsigned = images.dtype == torch.uint16  # which cannot be indexed
    source = images.detach()[:, :3].view(torch.int16) if unsigned else images.detach()[:, :3]
    patches = source[index[:, None, None], :, rows[:, :, None], columns[:, None, :]].movedim(3, 1)
    patches = (patches.view(torch.uint16) if unsigned else patches).float()
    patches = patches.sub_(low).div_(high - low).clamp_(0, 1)
    upper, lower = patches.mul_(row_weights[:, None, :, None]).chunk(2, 2)
    left, right = (upper + lower).mul_(column_weights[:, None, None, :]).chunk(2, 3)
    return (left + right).expand(-1, 3, -1, -1)


def _taps(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The pixels before every position and then those after, with their weights."""
    before = positions.floor()
    pixels = torch.cat([before, before + 1], 1)
    weights = 1 - (pixels - positions.repeat(1, 2)).abs()
    inside = pixels.clamp(0, size - 1)
    return inside.long(), weights * (inside == pixels)


def resize_windows(images: Tensor, index: Tensor, windows: Tensor, side: int, low: float, high: float) -> Tensor:
    """Whole-pixel (F, 4) xyxy windows as (F, 3, side, side), exactly as cropping and ``interpolate`` give them."""
    start, end = windows[:, :2, None], windows[:, 2:, None]
    steps = torch.arange(0.5, side, dtype=torch.float32, device=windows.device) / side
    xs, ys = (start + steps * (end - start) - 0.5).clamp(start, end - 1).unbind(1)
    return sample(images, index, ys, xs, low, high)
