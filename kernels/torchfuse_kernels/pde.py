"""One step of the anisotropic PDE in one pass. A thread walks down a column with its five rows in registers."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from torchfuse_kernels import _pixels as px

BLOCK, ROWS = 128, 8


@dataclass(frozen=True)
class Constants:
    time_step: float
    side_tap: float
    epsilon: float


@triton.jit
def _row(plane, y, x, height, width):
    start = plane + px.inside(y, height).to(tl.int64) * width
    values = ()
    for i in tl.static_range(5):
        values = values + (tl.load(start + px.inside(x + (i - 2), width)),)
    return values


@triton.jit
def _blur(before, here, after, K: tl.constexpr):
    return (before + after) * K.side_tap + here * (1 - 2 * K.side_tap)


@triton.jit
def _products(above, here, below, K: tl.constexpr):
    """The structure tensor, blurred along its row."""
    x0, x1, x2 = (here[2] - here[0]) * 0.5, (here[3] - here[1]) * 0.5, (here[4] - here[2]) * 0.5
    y0, y1, y2 = (below[1] - above[1]) * 0.5, (below[2] - above[2]) * 0.5, (below[3] - above[3]) * 0.5
    return _blur(x0 * x0, x1 * x1, x2 * x2, K), _blur(x0 * y0, x1 * y1, x2 * y2, K), _blur(y0 * y0, y1 * y1, y2 * y2, K)


@triton.jit(do_not_specialize=["index", "height", "width"])
def _step(
    source, out, steps, index, height, width,
    CHANNELS: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    n, top, left = px.place(height, width, ROWS, BLOCK)
    bottom = tl.minimum(top + ROWS, height)
    if steps is not None:
        bottom = tl.where((index < tl.load(steps + n // CHANNELS)) & (n % CHANNELS < 3), bottom, top)
    if bottom > top:
        offset, x = n.to(tl.int64) * height * width, left + tl.arange(0, BLOCK)
        plane = source + offset
        above, here = _row(plane, top - 1, x, height, width), _row(plane, top, x, height, width)
        below = _row(plane, top + 1, x, height, width)
        upper = _products(_row(plane, top - 2, x, height, width), above, here, K)
        middle = _products(above, here, below, K)
        for y in range(top, bottom):
            further = _row(plane, y + 2, x, height, width)
            lower = _products(here, below, further, K)
            a, b = _blur(upper[0], middle[0], lower[0], K), _blur(upper[1], middle[1], lower[1], K)
            c = _blur(upper[2], middle[2], lower[2], K)
            along = tl.rsqrt(1 + a + c)
            across = along * along
            xx, yy = here[1] + here[3] - 2 * here[2], above[2] + below[2] - 2 * here[2]
            corners = (below[3] - below[1]) - (above[3] - above[1])
            oriented = ((a - c) * (xx - yy) + b * corners) * tl.rsqrt((a - c) * (a - c) + 4 * b * b + K.epsilon)
            velocity = ((along + across) * (xx + yy) + (across - along) * oriented) * 0.5
            tl.store(out + offset + tl.cast(y, tl.int64) * width + x, here[2] + K.time_step * velocity, x < width)
            above, here, below, upper, middle = here, below, further, middle, lower


def step(source: Tensor, out: Tensor, k: Constants, steps: Tensor | None = None, index: int = 0) -> Tensor:
    """Contiguous float32 planes. With ``steps``, it skips alpha, and images that have taken theirs by ``index``."""
    n, channels, height, width = source.shape
    with px.on_device_of(source):
        _step[(n * channels * px.ceil_div(height, ROWS) * px.ceil_div(width, BLOCK),)](
            source, out, steps, index, height, width, channels, k, BLOCK, ROWS
        )
    return out
