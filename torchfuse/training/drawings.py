"""Random line art, halftone and text, which sets of photographs lack."""

import math
import random
import string

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

SUPERSAMPLING = 3

Colour = tuple[int, ...]


def draw(side: int, rng: random.Random) -> Tensor:
    """A (1, 3, side, side) drawing in 0..1."""
    size = side * SUPERSAMPLING
    coloured = rng.random() < 0.4

    def colour(least: int, most: int) -> Colour:
        return tuple(rng.randint(least, most) for _ in range(3)) if coloured else (rng.randint(least, most),) * 3

    paper, ink = colour(200, 255), colour(0, 70)
    if rng.random() < 0.2:
        paper, ink = ink, paper
    page = Image.new("RGB", (size, size), paper)
    for _ in range(rng.randint(0, 3)):
        fill = _halftone(size, paper, ink, rng) if rng.random() < 0.6 else Image.new("RGB", page.size, colour(0, 255))
        shape = Image.new("1", page.size)
        ImageDraw.Draw(shape).polygon(_points(4, size, rng), 1)
        page.paste(fill, mask=shape)
    pen = ImageDraw.Draw(page)
    if rng.random() < 0.5:
        _text(pen, size, ink, rng)
    for _ in range(rng.randint(1, 12)):
        _curve(pen, size, ink, rng)
    pixels = torch.from_numpy(np.array(page)).permute(2, 0, 1)[None].float() / 255
    return F.avg_pool2d(pixels, SUPERSAMPLING).contiguous()


def _points(count: int, size: int, rng: random.Random) -> list[tuple[float, float]]:
    return [(rng.uniform(-0.3, 1.3) * size, rng.uniform(-0.3, 1.3) * size) for _ in range(count)]


def _halftone(size: int, paper: Colour, ink: Colour, rng: random.Random) -> Image.Image:
    angle, frequency = rng.uniform(0, math.pi), 2 * math.pi / (rng.uniform(4, 14) * SUPERSAMPLING)
    x = np.arange(size, dtype=np.float32) * frequency
    y = x[:, None]
    screen = np.cos(x * math.cos(angle) + y * math.sin(angle))
    if rng.random() < 0.7:  # dots, else hatching
        screen = (screen + np.cos(y * math.cos(angle) - x * math.sin(angle))) / 2
    page = Image.new("RGB", (size, size), paper)
    page.paste(ink, mask=Image.fromarray(screen > rng.uniform(0, 0.7)))
    return page


def _text(pen: ImageDraw.ImageDraw, size: int, ink: Colour, rng: random.Random) -> None:
    height = rng.randint(12, 40) * SUPERSAMPLING
    font = ImageFont.load_default(height)
    for top in range(rng.randrange(size // 2), size, int(height * 1.2)):
        line = "".join(rng.choices(string.ascii_letters + string.digits + " " * 10, k=24))
        pen.text((0, top), line, ink, font)


def _curve(pen: ImageDraw.ImageDraw, size: int, ink: Colour, rng: random.Random) -> None:
    start, bend, end = np.array(_points(3, size, rng))
    t = np.linspace(0, 1, 24)[:, None]
    path = (1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t**2 * end
    pen.line(path.flatten().tolist(), ink, rng.randint(SUPERSAMPLING, 5 * SUPERSAMPLING), "curve")
