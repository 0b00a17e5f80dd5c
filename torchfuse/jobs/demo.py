"""Simulate a pair from one photograph, fuse it, and draw the outcome."""

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from torchfuse._pixels import luma
from torchfuse.fusion import fuse
from torchfuse.media import images
from torchfuse.training import degrade

PHOTO = Path(__file__).parent.parent / "assets" / "astronaut.jpg"
CAPTION = "This pair is simulated: no model made it. Photo: Eileen Collins, by NASA, public domain."
BAND = 32  # pixels of height for a line of text


def run(folder: Path, device: torch.device) -> Path:
    """Write the pair, the result and a labelled side-by-side picture, and return the path of the last."""
    photo = images.read(PHOTO).pixels
    unit, rng = photo[None] / 255, random.Random(0)
    prc = degrade.sharpen(degrade.warp(unit, 0.5, 24, rng), 1.5, 0.6)
    prc = degrade.grain(prc, 0.012, rng) * torch.tensor([1.08, 1.03, 0.88]).view(3, 1, 1) + 0.02
    struct, prc = ((x[0].clamp(0, 1) * 255).round().byte() for x in (degrade.lanczos(unit, 4), prc))
    fused = fuse(struct.to(device), prc.to(device)).cpu()

    def scored(label: str, pixels: Tensor) -> tuple[str, Tensor]:
        error = luma(pixels[None] / 255 - unit).square().mean()
        return f"{label} ({-10 * error.log10():.1f} dB)", pixels

    panels = [
        scored("struct: faithful, soft", struct),
        scored("prc: sharp, unreliable", prc),
        scored("fused", fused),
        ("original", photo),
    ]
    outputs = {"struct": struct, "prc": prc, "fused": fused, "side-by-side": _side_by_side(panels)}
    for name, pixels in outputs.items():
        images.write(folder / f"demo-{name}.png", images.Picture(pixels))
    return folder / "demo-side-by-side.png"


def _side_by_side(panels: list[tuple[str, Tensor]]) -> Tensor:
    _, height, width = panels[0][1].shape
    page = Image.new("RGB", (width * len(panels), height + 2 * BAND), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(18)
    for index, (label, pixels) in enumerate(panels):
        page.paste(Image.fromarray(pixels.permute(1, 2, 0).numpy()), (index * width, BAND))
        pen.text((index * width + 8, BAND // 2), label, "black", font, anchor="lm")
    pen.text((8, height + BAND + BAND // 2), CAPTION, "black", font, anchor="lm")
    return torch.from_numpy(np.array(page)).permute(2, 0, 1)
