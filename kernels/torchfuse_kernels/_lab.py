"""CIE Lab on the device.

Colours are held as (f(X), f(Y), f(Z)). L is linear in f(Y), and a and b are differences of the three, so
changing L alone adds one number to all three. Grey is f(Y) alone.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from torchfuse_kernels._pixels import clip, log2

Row = tuple[float, float, float]


@dataclass(frozen=True)
class Matrices:
    """Between linear RGB and XYZ over the white point."""

    to_xyz: tuple[Row, ...]
    to_rgb: tuple[Row, ...]


@triton.jit
def _power(base, EXPONENT: tl.constexpr, FLOOR: tl.constexpr):
    return tl.exp2(log2(tl.maximum(base, FLOOR)) * EXPONENT)


@triton.jit
def _decode(v):
    v = clip(v, 0.0, 1.0)
    return tl.where(v > 0.04045, _power((v + 0.055) * (1 / 1.055), 2.4, 0.05), v * (1 / 12.92))


@triton.jit
def _encode(v):
    return clip(tl.where(v > 0.0031308, 1.055 * _power(v, 1 / 2.4, 0.003) - 0.055, 12.92 * v), 0.0, 1.0)


@triton.jit
def _compress(t):
    return tl.where(t > 0.008856, _power(t, 1 / 3, 0.008), 7.787 * t + 4 / 29)


@triton.jit
def _expand(f):
    return tl.where(f > 0.2068966, f * f * f, (f - 4 / 29) * (1 / 7.787))


@triton.jit
def _transform(values, M: tl.constexpr, TO_RGB: tl.constexpr):
    rows = ()
    for i in tl.static_range(3):
        total = 0.0
        for j in tl.static_range(3):
            total += values[j] * (M.to_rgb[i][j] if TO_RGB else M.to_xyz[i][j])
        rows = rows + (total,)
    return rows


@triton.jit
def from_colours(colours, low, scale, M: tl.constexpr):
    linear = [_decode((v - low) * scale) for v in colours]
    if len(colours) > 1:
        linear = _transform(linear, M, False)
    return [_compress(t) for t in linear]


@triton.jit
def lightness(lab):
    return 116 * lab[len(lab) // 2] - 16


@triton.jit
def to_colours(lab, new_lightness, M: tl.constexpr):
    """Grey or RGB in 0..1 with the a and b of ``lab``."""
    fy = (new_lightness + 16) * (1 / 116)
    linear = (_expand(fy),)
    if len(lab) > 1:
        xyz = (_expand(lab[0] - lab[1] + fy), linear[0], _expand(tl.maximum(lab[2] - lab[1] + fy, 0.0)))
        linear = _transform(xyz, M, True)
    return [_encode(v) for v in linear]
