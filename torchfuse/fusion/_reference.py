"""Fusion in plain PyTorch: the specification, and the path wherever the kernels do not run."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfuse._pixels import clip, clip_, colours
from torchfuse._tiles import spans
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
    filters: _paper.Filters = _paper.Filters()
    known: _paper.Statistics | None = None  # for a tile

    @property
    def tracked(self) -> bool:
        """Whether autograd is recording the call."""
        return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in self[:3])


def fuse(job: Job) -> Tensor:
    struct = job.struct
    budget = CPU_PIECE if struct.is_cpu else DEVICE_PIECE
    if torch.compiler.is_compiling() or job.tracked or struct.numel() <= budget * struct.shape[1]:
        return assemble(_fuse_colours(job), struct)

    out, pixels = torch.empty_like(struct), struct.shape[2] * struct.shape[3]
    count = max(budget // pixels, 1)
    for batch in (slice(first, first + count) for first in range(0, len(struct), count)):
        piece = job._replace(
            struct=struct[batch], prc=job.prc[batch], mask=None if job.mask is None else job.mask[batch]
        )
        if pixels <= budget:
            _fill(out[batch], piece)
            continue
        piece = piece if job.known else measured(piece)
        for window, kept in _windows(struct.shape[2], struct.shape[3], budget):
            mask = None if piece.mask is None else piece.mask[window]
            _fill(
                out[batch][window], piece._replace(struct=piece.struct[window], prc=piece.prc[window], mask=mask), kept
            )
    return out


def measured(job: Job) -> Job:
    """With what its tiles need to know of the whole images. The adaptive method needs nothing."""
    if job.weights is not None:
        return job
    return job._replace(
        known=_paper.measure(job.struct, job.prc, job.low, job.high, job.filters, job.method == "paper")
    )


def _fill(out: Tensor, job: Job, kept: tuple[Any, ...] = (...,)) -> None:
    out[:, :3][kept] = _fuse_colours(job)[kept]
    out[:, 3:][kept] = job.struct[:, 3:][kept]


def _fuse_colours(job: Job) -> Tensor:
    struct, prc = colours(job.struct), colours(job.prc)
    if job.weights is not None:
        fused = _adaptive.run(struct, prc, job.weights, job.detail, job.low, job.high)
    else:
        fused = _paper.run(struct, prc, job.low, job.high, job.filters, job.method == "paper", job.known).blend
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


def _windows(height: int, width: int, budget: int) -> Iterator[tuple[tuple[Any, ...], ...]]:
    """Of about ``budget`` pixels, each with the part of it to keep. The margin covers the paper's filters too."""
    side = int(budget**0.5)
    rows, columns = (
        spans(size, max(side, budget // other), _adaptive.MARGIN, _adaptive.CELL)
        for size, other in ((height, width), (width, height))
    )
    return (((..., y, x), (..., kept_y, kept_x)) for (y, kept_y), (x, kept_x) in product(rows, columns))
