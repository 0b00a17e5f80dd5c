"""Choose the device, and between the Triton kernels and plain PyTorch."""

from importlib.util import find_spec

import torch
from torch import Tensor

HAS_TRITON = find_spec("triton") is not None


def choose_device(name: str | torch.device | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # a CPU build of torch asserts
        raise ValueError(f"--device {name} cannot be used ({str(error).splitlines()[0]}). Try --device cpu.") from error


def uses_triton(backend: str, images: Tensor) -> bool:
    if backend != "triton":
        return backend == "auto" and images.is_cuda and HAS_TRITON
    if not HAS_TRITON:
        raise ValueError("backend='triton' needs Triton, which comes with torch for Linux. Use backend='auto'.")
    from torchfuse_kernels._pixels import INTERPRETED

    if not (images.is_cuda or INTERPRETED):
        raise ValueError(
            f"backend='triton' needs CUDA tensors, but got {images.device}. "
            "Move them with .cuda(), or use backend='auto'."
        )
    return True
