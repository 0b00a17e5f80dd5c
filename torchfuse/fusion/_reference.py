"""Fusion in plain PyTorch: the specification, and the path wherever the kernels do not run."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfuse._pixels import clip, clip_, colours
from torchfuse.fusion import _adaptive, _paper

# Pixels worked on at once when no gradient is needed. This bounds memory, and keeps a CPU in its cache.
CPU_PIECE, DEVICE_PIECE = 2**20, 2**23


class Job(NamedTuple):
    """A checked call: batched images, and settled options."""

    struct: Tensor
    prc: Tensor
    mask: Tensor | None
    weights: Tensor | None
    method: str
    detail: float
    low: float
    high: float
    in_range: bool = False  # every input value is known to lie in low..high

    @property
    def tracked(self) -> bool:
        """Whether autograd is recording the call."""
        return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in self[:3])


def fuse(job: Job) -> Tensor:
    struct = job.struct
    budget = CPU_PIECE if struct.is_cpu else DEVICE_PIECE
    if torch.compiler.is_compiling() or job.tracked or struct.numel() <= budget * struct.shape[1]:
        return assemble(_fuse_colours(job), struct)

    out = torch.empty_like(struct)
    out[:, 3:] = struct[:, 3:]
    for window, kept in _pieces(struct.shape, budget, local=job.method == "adaptive"):
        mask = None if job.mask is None else job.mask[window]
        piece = job._replace(struct=struct[window], prc=job.prc[window], mask=mask)
        out[window][:, :3][kept] = _fuse_colours(piece)[kept]
    return out


def _fuse_colours(job: Job) -> Tensor:
    struct, prc = colours(job.struct), colours(job.prc)
    if job.weights is not None:
        fused = _adaptive.run(struct, prc, job.weights, job.detail, job.low, job.high)
    else:
        fused = _paper.run(struct, prc, job.low, job.high, match=job.method == "paper").blend
    return finish(fused, struct, prc, job)


def limit(fused: Tensor, struct: Tensor, prc: Tensor, job: Job) -> Tensor:
    """Clamp to the value range, widened at each pixel to include both inputs. May reuse ``fused``."""
    if job.in_range:
        return clip_(fused, job.low, job.high)
    # threshold passes a gradient to an input only where it is strictly outside the range.
    lowest = -F.threshold(-torch.minimum(struct, prc), -job.low, -job.low)
    return clip_(fused, lowest, F.threshold(torch.maximum(struct, prc), job.high, job.high))


def finish(fused: Tensor, struct: Tensor, prc: Tensor, job: Job) -> Tensor:
    """Clamp, pin to struct under the mask, and round. May reuse ``fused``."""
    fused = limit(fused, struct, prc, job)
    if job.mask is not None:
        fused = torch.lerp(fused, struct, clip(job.mask.to(fused.dtype), 0, 1))
    return fused if job.struct.is_floating_point() else fused.round_()


def assemble(fused: Tensor, struct: Tensor) -> Tensor:
    """Give colours the dtype, memory format and alpha of struct."""
    if struct.shape[1] == 4:
        fused = torch.cat([fused.to(struct.dtype), struct[:, 3:]], 1)
    if not torch.compiler.is_compiling() and fused.stride() == struct.stride():
        return fused.to(struct.dtype)
    return torch.empty_like(struct).copy_(fused)


def _pieces(shape: torch.Size, budget: int, local: bool) -> Iterator[tuple[tuple[slice, ...], ...]]:
    """Windows of about ``budget`` pixels, each with the part of it to keep. Only local methods cut images."""
    n, _, height, width = shape
    count, everything = max(budget // (height * width), 1), slice(None)
    rows, columns = [(everything, everything)], [(everything, everything)]
    if local and height * width > budget:
        side = int(budget**0.5)
        columns = _spans(width, max(side, budget // height))
        rows = _spans(height, max(side, budget // width))
    for first, (y, kept_y), (x, kept_x) in product(range(0, n, count), rows, columns):
        yield (slice(first, first + count), everything, y, x), (everything, everything, kept_y, kept_x)


def _spans(size: int, longest: int) -> list[tuple[slice, slice]]:
    """Even spans on the cell grid, each with its margins and its place between them."""
    count = -(-size // longest)
    step = -(-size // (count * _adaptive.CELL)) * _adaptive.CELL
    spans = []
    for start in range(0, size, step):
        lead = min(start, _adaptive.MARGIN)
        spans.append((slice(start - lead, start + step + _adaptive.MARGIN), slice(lead, lead + step)))
    return spans
