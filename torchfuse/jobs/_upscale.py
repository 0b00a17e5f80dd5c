"""Upscale an image, a video or a folder of them."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchfuse._tiles import Tiles
from torchfuse.jobs import _plan
from torchfuse.jobs._runner import PathLike, Report, Runner
from torchfuse.jobs._task import Sample, Task
from torchfuse.media import files, images, video
from torchfuse.upscaling import _levels, _patches, _pipeline, _tiled
from torchfuse.upscaling._api import Options
from torchfuse.upscaling._history import History


def upscale_files(
    source: PathLike,
    output: PathLike,
    scale: float = 3,
    *,
    method: str = "anchored",
    quality: int | str | None = None,
    search: str = "auto",
    backend: str = "auto",
    patches: PathLike | None = None,
    **job: Any,
) -> Report:
    """``torchfuse upscale``, with its flags as keywords. What cannot start raises; what fails is in the report."""
    runner, options = Runner(**job), Options(scale, method, quality, search, None, backend, patches)
    task = UpscaleTask(options, runner.place)
    extensions = [*images.FORMATS, *video.CONTAINERS]
    return runner.run(task, lambda: _plan.plan([Path(source)], Path(output), runner.format, extensions=extensions))


def enlarge(
    options: Options, batch: Tensor, quality: int | None, tiles: Tiles | None, history: History | None = None
) -> Tensor:
    """``quality`` is what the files state."""
    job = (options if tiles is None else options._replace(backend="torch", search="torch")).job(batch)
    job = job._replace(declared=None if quality is None else _levels.of_quality(quality), history=history)
    return (
        _pipeline.run(job) if tiles is None else _tiled.run(job, tiles, options.job(batch[:0].to(tiles.device)).engine)
    )


class UpscaleTask(Task):
    history: History | None = None

    def __init__(self, options: Options, device: torch.device) -> None:
        options.check()
        engine = options.job(torch.zeros(0, 1, 1, 1, dtype=torch.uint8, device=device)).engine
        if options.method == "paper" or options.search == "faiss":
            _ = engine.search_database  # what cannot load fails once, here
        self.options, self.growth = options, options.scale**2
        self.one_at_a_time = options.method == "paper"  # its search keeps every core busy
        self.settings = {
            "upscale": [float(options.scale), options.method, str(options.quality)],
            "patches": files.digest_of(Path(options.patches or _patches.SHIPPED)),
        }

    def sample(self, paths: Sequence[Path], pictures: Sequence[images.Picture]) -> Sample:
        pixels, profile = images.harmonise(pictures)
        return Sample(tuple(pixels), profile, pictures[0].quality if self.options.quality is None else None)

    def compute(self, batch: Sequence[Tensor], quality: int | None, tiles: Tiles | None) -> Tensor:
        if tiles is not None and self.history is not None:
            raise ValueError(f"{tiles.device} has too little free memory for one frame. Use --device cpu.")
        history = copy(self.history)  # a batch that runs out of memory must leave no trace
        result = enlarge(self.options, batch[0], quality, tiles, history)
        self.history = history
        return result

    def for_video(self) -> Task:
        task = copy(self)
        task.history = History()
        return task
