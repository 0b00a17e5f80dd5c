"""Device functions for the adaptive method's own contiguous (N, C, H, W) planes.

A plane is the tuple (pointer, height, width). Reads repeat its border.
"""

import triton
import triton.language as tl

from torchfuse_kernels._pixels import inside, within

SMOOTH = tl.constexpr((0.25, 0.5, 0.25))


@triton.jit
def plane(tensor, n, CHANNELS: tl.constexpr, channel, height, width):
    return tensor + (tl.cast(n, tl.int64) * CHANNELS + channel) * height * width, height, width


@triton.jit
def read(plane, y, x):
    return tl.load(plane[0] + tl.cast(inside(y, plane[1]), tl.int64) * plane[2] + inside(x, plane[2]))


@triton.jit
def write(plane, y, x, values, valid=True):
    at = plane[0] + tl.cast(inside(y, plane[1]), tl.int64) * plane[2] + inside(x, plane[2])
    tl.store(at, values, valid & within(y, x, plane[1], plane[2]))


@triton.jit
def gather(plane, y, x, OFFSETS: tl.constexpr, WEIGHTS: tl.constexpr):
    """A separable filter."""
    total = 0.0
    for i in tl.static_range(len(OFFSETS)):
        row = 0.0
        for j in tl.static_range(len(OFFSETS)):
            row += WEIGHTS[j] * read(plane, y + OFFSETS[i], x + OFFSETS[j])
        total += WEIGHTS[i] * row
    return total


@triton.jit
def blur(plane, y, x):
    return gather(plane, y, x, (-1, 0, 1), SMOOTH)


@triton.jit
def fraction(index, FACTOR: tl.constexpr):
    """How far a pixel's centre lies from one coarse centre towards the next."""
    return (((index + FACTOR // 2) & (FACTOR - 1)) + 0.5) * (1 / FACTOR)


@triton.jit
def enlarge(plane, y, x, FACTOR: tl.constexpr, top=None):
    """Bilinear. Rows in one half of a coarse cell share their loads, given the first of them as ``top``."""
    below = ((y if top is None else top) + FACTOR // 2) // FACTOR
    right = (x + FACTOR // 2) // FACTOR
    upper, lower = read(plane, below - 1, right - 1), read(plane, below, right - 1)
    upper += (read(plane, below - 1, right) - upper) * fraction(x, FACTOR)
    lower += (read(plane, below, right) - lower) * fraction(x, FACTOR)
    return upper + (lower - upper) * fraction(y, FACTOR)


@triton.jit
def enlarge_transposed(plane, y, x):
    """The gradient of ``enlarge`` by two."""
    return gather(plane, 2 * y, 2 * x, (-1, 0, 1, 2), (0.25, 0.75, 0.75, 0.25))


@triton.jit
def run_sums(values, RUN: tl.constexpr):
    """Give every lane the sum of its run of lanes. Keeping the shape spares a trip through shared memory."""
    runs = tl.reshape(values, (values.numel // RUN, RUN))
    return tl.reshape(tl.broadcast_to(tl.sum(runs, 1, keep_dims=True), runs.shape), values.shape)
