"""Upscale a stream of frames."""

from typing import Any

from torch import Tensor

from torchfuse.upscaling import _pipeline
from torchfuse.upscaling._api import Options
from torchfuse.upscaling._history import History


class VideoUpscaler:
    """:func:`upscale` for one video, with the same options. It remembers earlier frames to keep flicker down.

    Call it with one ``(C, H, W)`` frame or with ``(T, C, H, W)`` consecutive ones; the result does not depend on how
    they are grouped. It forgets at a scene cut, and when the frames' shape or device changes.

    Example:
        >>> import torch
        >>> upscaler = VideoUpscaler(2)
        >>> [upscaler(frame).shape for frame in torch.rand(2, 3, 20, 30)]
        [torch.Size([3, 40, 60]), torch.Size([3, 40, 60])]
    """

    def __init__(self, scale: float = 3, **options: Any) -> None:
        self.options = Options(scale, **options)
        self.options.check()
        self.reset()

    def reset(self) -> None:
        """Forget all earlier frames, as after a seek."""
        self._history = History()
        self._form: object = None

    def __call__(self, frames: Tensor) -> Tensor:
        job, form = self.options.job(frames), (frames.shape[-3:], frames.device)
        if form != self._form:
            self._history, self._form = History(), form
        result = _pipeline.run(job._replace(history=self._history))
        return result if frames.dim() == 4 else result[0]
