"""The calls that ``torchfuse profile`` times."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

import torchfuse
from torchfuse import _backends
from torchfuse.evaluation.profiling import Case
from torchfuse.jobs import samples


def cases(
    function: str, batch: int, channels: int, dtype: str, device: str | None, size: Sequence[tuple[int, int]] = (),
    **options: Any,
) -> Iterator[Case]:  # fmt: skip
    fusing, place = function == "fuse", _backends.choose_device(device)
    if (foreign := "scale" if fusing else "faces") in options:
        raise ValueError(f"--{foreign} is not for {function}. Leave it out.")
    sources = samples.scene()[:2] if fusing else [samples.thumbnail()]
    method = options.get("method", "adaptive" if fusing else "anchored")
    for height, width in size or [(768, 1024) if fusing else (360, 640)]:
        files = [samples.cover(source, channels, height, width) for source in sources]
        inputs = [samples.batch(pixels, batch, getattr(torch, dtype), place) for pixels in files]
        name = f"{function} {method}, {batch} of {width}x{height}x{channels} {dtype}"
        backend = "triton" if _backends.uses_triton(options.get("backend", "auto"), inputs[0]) else "torch"
        yield Case(name, backend, partial(getattr(torchfuse, function), **options), inputs, files)
