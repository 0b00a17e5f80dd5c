"""GFPGAN (Wang et al.) as a restorer, through spandrel."""

import os
from pathlib import Path

from torch import Tensor

from torchfuse.media import checkpoints


class GFPGAN:
    """Restores aligned (N, 3, 512, 512) RGB faces in 0..1. It follows its input's device.

    Args:
        checkpoint: Such as the authors' ``GFPGANv1.4.pth``.
    """

    def __init__(self, checkpoint: str | os.PathLike[str]) -> None:
        fix = "Pass GFPGANv1.3.pth or GFPGANv1.4.pth from github.com/TencentARC/GFPGAN."
        descriptor = checkpoints.spandrel_model(Path(checkpoint), "GFPGAN", fix)
        if descriptor.architecture.id != "GFPGAN":
            raise ValueError(f"{checkpoint} is {descriptor.architecture.name}, not GFPGAN. {fix}")
        self.model = descriptor.model

    def __call__(self, faces: Tensor) -> Tensor:
        # spandrel's own call neither normalises nor fixes the noise.
        restored = self.model.to(faces.device)(faces * 2 - 1, return_rgb=False, randomize_noise=False)[0]
        return (restored + 1) / 2
