"""Fuse images that stay on the host, a tile at a time on a device."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchfuse._tiles import Tiles
from torchfuse.fusion import _adaptive, _paper, _reference
from torchfuse.fusion._reference import Job


def fuse(job: Job, tiles: Tiles, run: Callable[[Job], Tensor]) -> Tensor:
    there = _reference.measured(job)
    if there.weights is not None:
        there = there._replace(weights=there.weights.to(tiles.device))
    if there.known is not None:
        there = there._replace(known=_paper.Statistics(*(figure.to(tiles.device) for figure in there.known)))
        run = _reference.fuse  # the kernels take their own statistics

    def tile(struct: Tensor, prc: Tensor, mask: Tensor | None) -> Tensor:
        return run(there._replace(struct=struct, prc=prc, mask=mask))

    return tiles.apply(tile, job[:3], torch.empty_like(job.struct), _adaptive.MARGIN, _adaptive.CELL)
