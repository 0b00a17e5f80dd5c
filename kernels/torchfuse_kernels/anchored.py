"""Anchored regression. One kernel goes from planes to coefficients, and two decode those: to luma, or to the image.

A program takes a run of pixels in raster order, one to a row of its tiles. Coefficients have a rim of one pixel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from torchfuse_kernels import _pixels as px
from torchfuse_kernels import search

PIXELS = 32
PHASES = 16  # output pixels in a source pixel, at most


@dataclass(frozen=True)
class Constants:
    softness: float
    radius: int
    group: int
    white: float
    red_cr: float
    green_cb: float
    green_cr: float
    blue_cb: float


class Codebook(NamedTuple):
    basis: Tensor  # (32, 16), padded with zeros
    keys: Tensor
    offsets: Tensor


@triton.jit
def _run(height, width, PIXELS: tl.constexpr):
    """This program's image, and its pixels as columns. Those past the end repeat the last."""
    n, _, first = px.place(1, height * width, 1, PIXELS)
    index = px.inside(first + tl.arange(0, PIXELS), height * width)[:, None]
    return n.to(tl.int64), index // width, index % width


@triton.jit
def _at(planes, n, channel, y, x, height, width):
    return tl.load(px.address(planes, n, channel, 0, 0) + px.inside(y, height) * width + px.inside(x, width))


@triton.jit
def _patch(planes, n, y, x, height, width):
    """Each pixel's 5x5 patch less its mean, padded to 32 with zeros, and the mean."""
    tap = tl.arange(0, 32)[None, :]
    values = _at(planes, n, 0, y + tl.minimum(tap, 24) // 5 - 2, x + tap % 5 - 2, height, width)
    mean = tl.sum(tl.where(tap < 25, values, 0.0), 1, keep_dims=True) / 25
    return tl.where(tap < 25, values - mean, 0.0), mean


@triton.jit
def _apply(total, planes, mean, matrix, n, y, x, height, width):
    RANK: tl.constexpr = total.shape[1]
    for row in range(5):
        for column in tl.static_range(5):
            value = _at(planes, n, 0, y + (row - 2), x + (column - 2), height, width) - mean
            total += value * tl.load(matrix + (row * 5 + column) * RANK).to(tl.float32)
    return total


@triton.jit(do_not_specialize=["height", "width"])
def _regress(
    first, second, levels, basis, keys, offsets, table, out, height, width,
    RANK: tl.constexpr, K: tl.constexpr, PIXELS: tl.constexpr,
):  # fmt: skip
    n, rim_y, rim_x = _run(height + 2, width + 2, PIXELS)
    y, x, across = rim_y - 1, rim_x - 1, tl.arange(0, 16)[None, :]
    patch, second_mean = _patch(second, n, y, x, height, width)
    key = tl.dot(patch, tl.load(basis + tl.arange(0, 32)[:, None] * 16 + across), input_precision="ieee")
    length = tl.sqrt(tl.sum(key * key, 1, keep_dims=True)) + K.softness
    leading = tl.sum(tl.where(across == 0, key, 0.0), 1, keep_dims=True)
    key = px.whole(key * (K.radius / tl.where(leading < 0, -length, length))).to(tl.float16)
    best = tl.full((PIXELS,), -(2.0**24), tl.float32)
    for start in range(0, K.group, 64):
        best = tl.maximum(best, tl.max(search.scores(key, keys, offsets, start, 64, K.group), 1))
    anchor = tl.load(levels + n).to(tl.int32) * K.group + search.member(best, K.group)

    ranks = tl.arange(0, RANK)[None, :]
    matrix = table + anchor[:, None] * (50 * RANK) + ranks
    _, first_mean = _patch(first, n, y, x, height, width)
    total = _apply(tl.zeros((PIXELS, RANK), tl.float32), first, first_mean, matrix, n, y, x, height, width)
    total = _apply(total, second, second_mean, matrix + 25 * RANK, n, y, x, height, width)
    tl.store(_coefficients(out, n, rim_y, rim_x, height, width, RANK), total)


@triton.jit
def _coefficients(all, n, rim_y, rim_x, height, width, RANK: tl.constexpr):
    return all + ((n * (height + 2) + rim_y) * (width + 2) + rim_x) * RANK + tl.arange(0, RANK)[None, :]


@triton.jit(do_not_specialize=["height", "width"])
def _clean(first, found, levels, decoder, out, height, width, RANK: tl.constexpr, PIXELS: tl.constexpr):
    n, y, x = _run(height, width, PIXELS)
    decoder += tl.load(levels + n) * (9 * RANK) + tl.arange(0, RANK)[None, :]
    total = tl.zeros((PIXELS, RANK), tl.float32)
    for i in tl.static_range(9):
        total += tl.load(_coefficients(found, n, y + i // 3, x + i % 3, height, width, RANK)) * tl.load(
            decoder + i * RANK
        )
    tl.store(px.address(out, n, 0, y, x), _at(first, n, 0, y, x, height, width) + tl.sum(total, 1, keep_dims=True))


@triton.jit
def _bicubic(planes, n, y, x, height, width, down, right, CHANNELS: tl.constexpr):
    """``down`` and ``right`` point at each phase's taps. Summing differences keeps a flat plane flat to the bit."""
    centres, totals = (), ()
    for c in tl.static_range(CHANNELS):
        centres = centres + (_at(planes, n, c, y, x, height, width),)
        totals = totals + (tl.broadcast_to(centres[c], (y.shape[0], down.shape[1])),)
    for row in range(5):
        updated = ()
        for c in tl.static_range(CHANNELS):
            across = tl.zeros_like(totals[c])
            for column in tl.static_range(5):
                near = _at(planes, n, c, y + (row - 2), x + (column - 2), height, width)
                across += (near - centres[c]) * tl.load(right + column)
            updated = updated + (totals[c] + across * tl.load(down + row),)
        totals = updated
    return totals


@triton.jit(do_not_specialize=["height", "width"])
def _render(
    images, planes, found, levels, decoder, taps, out, height, width, low: tl.float64, high: tl.float64,
    CHANNELS: tl.constexpr, SCALE: tl.constexpr, RANK: tl.constexpr, K: tl.constexpr, PIXELS: tl.constexpr,
    PHASES: tl.constexpr,
):  # fmt: skip
    n, y, x = _run(height, width, PIXELS)
    real = tl.arange(0, PHASES)[None, :] < SCALE * SCALE
    phase = tl.where(real, tl.arange(0, PHASES)[None, :], 0)
    down, right = phase // SCALE, phase % SCALE
    decoder += (tl.load(levels + n) * (9 * RANK) + tl.arange(0, RANK)[:, None]) * (SCALE * SCALE) + phase
    detail = tl.zeros((PIXELS, PHASES), tl.float32)
    for i in range(9):
        near = tl.load(_coefficients(found, n, y + i // 3, x + i % 3, height, width, RANK))
        detail = tl.dot(near, tl.load(decoder + i * (RANK * SCALE * SCALE)), detail, input_precision="ieee")
    soft = _bicubic(planes, n, y, x, height, width, taps + down * 5, taps + right * 5, CHANNELS)
    luma = soft[0] + detail
    colours = (luma,)
    if CHANNELS > 1:
        cb, cr = soft[1], soft[2]
        colours = (luma + K.red_cr * cr, luma + K.green_cb * cb + K.green_cr * cr, luma + K.blue_cb * cb)
    if CHANNELS > 3:
        colours = colours + (soft[3] + K.white,)
    for c in tl.static_range(CHANNELS):
        source = px.load(images, n, c, y, x)
        black, white = tl.full((), low, source.dtype), tl.full((), high, source.dtype)
        values = px.lerp(black, white, tl.div_rn(colours[c], K.white).to(source.dtype))
        values = px.clip(values, tl.minimum(source, black), tl.maximum(source, white))
        px.store(out, n, c, y * SCALE + down, x * SCALE + right, values, real)


def _programs(n: int, height: int, width: int) -> tuple[int]:
    return (n * px.ceil_div(height * width, PIXELS),)


def regress(first: Tensor, second: Tensor, levels: Tensor, book: Codebook, table: Tensor, k: Constants) -> Tensor:
    """The coefficients for channel 0 of two batches of contiguous planes."""
    n, _, height, width = first.shape
    out = first.new_empty((n, height + 2, width + 2, table.shape[-1]))
    with px.on_device_of(first):
        _regress[_programs(n, height + 2, width + 2)](
            px.strided(first), px.strided(second), levels, *book, table, out, height, width, table.shape[-1], k, PIXELS
        )
    return out


def clean(first: Tensor, found: Tensor, levels: Tensor, decoder: Tensor, out: Tensor) -> None:
    """Write channel 0 of ``first``, plus the decoded coefficients, to channel 0 of ``out``."""
    n, _, height, width = first.shape
    with px.on_device_of(first):
        _clean[_programs(n, height, width)](
            px.strided(first), found, levels, decoder, px.strided(out), height, width, found.shape[-1], PIXELS
        )


def render(
    out: Tensor, images: Tensor, planes: Tensor, found: Tensor, levels: Tensor, decoder: Tensor, taps: Tensor,
    low: float, high: float, k: Constants,
) -> None:  # fmt: skip
    """Enlarge the planes, add the decoded coefficients, convert, clamp and round."""
    n, channels, height, width = planes.shape
    with px.on_device_of(planes):
        _render[_programs(n, height, width)](
            px.strided(images), px.strided(planes), found, levels, decoder, taps, px.strided(out), height, width,
            low, high, channels, len(taps), found.shape[-1], k, PIXELS, PHASES,
        )  # fmt: skip
