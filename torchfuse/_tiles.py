"""Work on a large image in overlapping tiles."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor


class Tiles(NamedTuple):
    """Where tiles are worked on, and the longest side of what is kept of each."""

    device: torch.device
    side: int

    def apply(
        self, function: Callable[..., Tensor], inputs: Sequence[Tensor | None], out: Tensor, margin: int, grid: int = 1
    ) -> Tensor:
        """Fill ``out``, which may be a whole number of times as large as the inputs, and on another device."""
        assert inputs[0] is not None
        height, width = inputs[0].shape[2:]
        scale = out.shape[2] // height
        for (y, kept_y), (x, kept_x) in product(*(spans(size, self.side, margin, grid) for size in (height, width))):
            made = function(*(None if whole is None else whole[..., y, x].to(self.device) for whole in inputs))
            kept = ..., _scaled(kept_y, scale), _scaled(kept_x, scale)
            out[..., _scaled(y, scale), _scaled(x, scale)][kept] = made[kept]
        return out


def spans(size: int, longest: int, margin: int, grid: int) -> list[tuple[slice, slice]]:
    """Even spans that start on the grid, each with its margins and its place between them."""
    count = -(-size // longest)
    step = -(-size // (count * grid)) * grid
    found = []
    for start in range(0, size, step):
        lead = min(start, margin)
        found.append((slice(start - lead, start + step + margin), slice(lead, lead + step)))
    return found


def _scaled(span: slice, scale: int) -> slice:
    return slice(span.start * scale, span.stop * scale)
