"""Upscale an image that stays on the host, a tile at a time on a device."""

import torch
from torch import Tensor

from torchfuse._tiles import Tiles
from torchfuse.upscaling import _anchored, _matching, _pipeline, _planes
from torchfuse.upscaling._engine import Engine

MARGIN = _anchored.TOTAL_REACH + _matching.REACH  # enough for either method


def run(job: _pipeline.Job, tiles: Tiles, engine: Engine) -> Tensor:
    """``job`` has one image and the host's engine, and ``engine`` is the device's."""
    there, scale = job._replace(strength=_pipeline.strength(job), engine=engine), job.scale
    out, native = _planes.allocate(job.images, job.size), (job.images.shape[2] * scale, job.images.shape[3] * scale)
    source = job.images if job.size == native else job.images.float()

    def tile(images: Tensor) -> Tensor:
        return _pipeline.run(there._replace(images=images, size=(images.shape[2] * scale, images.shape[3] * scale)))

    enlarged = out if job.size == native else torch.empty(*source.shape[:2], *native, dtype=torch.float32)
    Tiles(tiles.device, max(tiles.side // scale, 1)).apply(tile, [source], enlarged, MARGIN)
    if job.size != native:
        _pipeline.resample(enlarged, job.images, job.span, out)
    return out
