"""Bring one pair of pictures to one size and alpha, and fuse it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from torchfuse._contract import FULL_SCALE, ValueRange
from torchfuse._pixels import luma
from torchfuse._tiles import Tiles
from torchfuse.fusion._api import Options
from torchfuse.jobs import _compile, _matte, _upscale
from torchfuse.jobs._models import Model
from torchfuse.jobs._task import Item, Sample, Task
from torchfuse.media import images
from torchfuse.upscaling import _api as upscaling
from torchfuse.upscaling._resample import resize

SIZE_FIX = (
    "Pass --fit crop to keep the shared top-left area, --fit resize to bring PRC to STRUCT's size, or "
    "--fit upscale if STRUCT is the low-resolution source."
)


class FuseTask(Task):
    def __init__(self, options: Options, fit: str | None, models: Sequence[Model | None]) -> None:
        self.options, self.fit, self.models = options, fit, models
        self.scales = [1 if model is None else model.scale for model in models]
        self.growth = max(self.scales) ** 2
        self.one_at_a_time = any(models) or options.faces != "off"
        self.compiled: tuple[Hashable, Callable[..., Tensor]] | None = None

    def sample(self, paths: Sequence[Path], pictures: Sequence[images.Picture]) -> Sample:
        (struct, prc), profile = images.harmonise(pictures[:2])
        sizes = [(x.shape[1] * scale, x.shape[2] * scale) for x, scale in zip((struct, prc), self.scales, strict=True)]
        if self.fit is None:
            images.check_same_size(paths[:2], sizes, SIZE_FIX)
        if self.fit == "upscale" and (sizes[0][0] > sizes[1][0] or sizes[0][1] > sizes[1][1]):
            images.check_same_size(paths[:2], sizes, "--fit upscale needs the smaller one first.")
        size = tuple(map(min, *sizes)) if self.fit == "crop" else sizes[self.fit == "upscale"]
        masks = [_mask(path, picture.pixels, size) for path, picture in zip(paths[2:], pictures[2:], strict=True)]
        return Sample((struct, prc, *masks), profile, pictures[0].quality if self.fit == "upscale" else None)

    def compute(self, batch: Sequence[Tensor], quality: int | None, tiles: Tiles | None) -> Tensor:
        struct, prc = (_through(model, x) for model, x in zip(self.models, batch, strict=False))
        if struct.shape != prc.shape:
            struct, prc = self._fitted(struct, prc, quality, tiles)
        if struct.shape[1] == 4:
            struct, prc = (torch.stack(side) for side in zip(*map(_matte.share_alpha, struct, prc), strict=True))
        if self.compiled and self.compiled[0] == _form([struct, prc, *batch[2:]]):
            return torch.cat([self.compiled[1](*_singles([struct, prc, *batch[2:]], n)) for n in range(len(struct))])
        return self.fuse(struct, prc, *batch[2:], tiles=tiles)

    def fuse(self, struct: Tensor, prc: Tensor, mask: Tensor | None = None, *, tiles: Tiles | None = None) -> Tensor:
        return self.options.run(self.options.job(struct, prc, mask), tiles)

    def _fitted(self, struct: Tensor, prc: Tensor, quality: int | None, tiles: Tiles | None) -> tuple[Tensor, Tensor]:
        if self.fit == "crop":
            height, width = map(min, struct.shape[2:], prc.shape[2:])
            return struct[..., :height, :width], prc[..., :height, :width]
        if self.fit == "resize":
            resized = resize(prc.float(), (struct.shape[2], struct.shape[3]))
            return struct, resized.clamp_(0, FULL_SCALE[prc.dtype]).round_().to(prc.dtype)
        options = upscaling.Options(backend=self.options.backend, exact_size=(prc.shape[2], prc.shape[3]))
        return _upscale.enlarge(options, struct, quality, tiles), prc

    def prepare(self, items: Sequence[Item], megapixels: float, cores: int) -> None:
        """Compile now, while no other thread runs: tracing sets flags for the whole process."""
        plain = not self.one_at_a_time and self.fit in (None, "crop") and self.options.backend != "triton"
        item = _compile.worth_compiling(items, self.options.method, megapixels, cores) if plain else None
        if item is None:
            return
        # A bad file is reported in its turn, and a compiler that fails only costs the speed.
        with suppress(OSError, ValueError, RuntimeError):
            sample = self.sample(item.inputs, [images.read(path, megapixels) for path in item.inputs])
            function = torch.compile(self.fuse, fullgraph=True, dynamic=False)
            with torch.inference_mode():
                function(*_singles(batch := [tensor[None] for tensor in sample.tensors], 0))
            self.compiled = _form(batch), function


def _form(batch: Sequence[Tensor]) -> Hashable:
    return tuple((x.shape[1:], x.dtype) for x in batch)


def _singles(batch: Sequence[Tensor], index: int) -> list[Tensor]:
    """Fresh planar copies: one layout for the compiled code, and the one that it vectorises."""
    return [x.new_empty((1, *x.shape[1:])).copy_(x[index]) for x in batch]


def _through(model: Model | None, batch: Tensor) -> Tensor:
    """Rounded, as the file that the model would have written."""
    return batch if model is None else model(batch, ValueRange(0.0, FULL_SCALE[batch.dtype])).round_().to(batch.dtype)


def _mask(path: Path, pixels: Tensor, size: tuple[int, ...]) -> Tensor:
    """White pins, and black or transparent does not."""
    if pixels.shape[1:] != size:
        raise ValueError(
            f"The mask {path} is {pixels.shape[2]}x{pixels.shape[1]}, and the result is {size[1]}x{size[0]}. "
            "Give it that size."
        )
    unit = pixels[None].float() / FULL_SCALE[pixels.dtype]
    return (luma(unit[:, :3]) * unit[:, 3:].prod(1, keepdim=True))[0]
