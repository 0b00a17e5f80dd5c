"""The adaptive method's network and its weights, which travel as one flat tensor."""

import math
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from torchfuse._pixels import matmul_dtype

FORMAT, VERSION = "torchfuse.gate", "1"
SHIPPED = Path(__file__).parent.parent / "assets" / "gate.safetensors"

FEATURES, HIDDEN, OUTPUTS = 26, 32, 6
SHAPES = {
    "first.weight": (HIDDEN, FEATURES),
    "first.bias": (HIDDEN,),
    "second.weight": (HIDDEN, HIDDEN),
    "second.bias": (HIDDEN,),
    "last.weight": (OUTPUTS, HIDDEN),
    "last.bias": (OUTPUTS,),
    # How the last layer moves below and above the default detail. Only their magnitudes count.
    "less.weight": (OUTPUTS, HIDDEN),
    "less.bias": (OUTPUTS,),
    "more.weight": (OUTPUTS, HIDDEN),
    "more.bias": (OUTPUTS,),
}
SIZES = [math.prod(shape) for shape in SHAPES.values()]


def unpack(weights: Tensor) -> dict[str, Tensor]:
    return {name: part.view(SHAPES[name]) for name, part in zip(SHAPES, weights.split(SIZES), strict=True)}


def logits(features: Tensor, weights: Tensor, push: float) -> Tensor:
    """(N, FEATURES, H, W) to (N, OUTPUTS, H, W). No output falls as ``push`` rises."""
    dtype = matmul_dtype(features)
    w = unpack(weights.to(dtype))
    for part in ("weight", "bias"):  # the last layer's inputs are never negative, so raising it raises its outputs
        w[f"last.{part}"] = w[f"last.{part}"] + push * w[f"{'more' if push > 0 else 'less'}.{part}"].abs()
    x = features.flatten(2).to(dtype)

    def layer(name: str, x: Tensor) -> Tensor:
        return torch.baddbmm(w[f"{name}.bias"][:, None], w[f"{name}.weight"].expand(len(x), -1, -1), x)

    x = layer("last", layer("second", layer("first", x).relu_()).relu_())
    return x.to(features.dtype).unflatten(2, features.shape[2:])


def serialise(weights: Tensor, notes: dict[str, str]) -> bytes:
    parts = {name: part.clone() for name, part in unpack(weights.detach().float().cpu()).items()}
    return save(parts, {**notes, "format": FORMAT, "version": VERSION})


def load(path: Path) -> Tensor:
    fix = "Pass a file written by `torchfuse train gate`."
    try:
        with safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            if notes.get("format") != FORMAT:
                raise ValueError(f"{path} holds no torchfuse gate. {fix}")
            if notes.get("version") != VERSION:
                raise ValueError(
                    f"{path} is a gate of format version {notes.get('version')}, and this torchfuse reads "
                    f"version {VERSION}. Upgrade torchfuse."
                )
            parts = {name: file.get_tensor(name) for name in SHAPES}
    except SafetensorError as error:
        raise ValueError(f"{path} cannot be read as a gate ({error}). {fix}") from error
    if any(part.shape != SHAPES[name] or not part.isfinite().all() for name, part in parts.items()):
        raise ValueError(f"{path} has weights of the wrong shape, or that are not finite. {fix}")
    return torch.cat([part.flatten() for part in parts.values()]).float()


@torch.compiler.assume_constant_result
def on_device(path: str | None, device: torch.device) -> Tensor:
    """A file's weights, or the shipped ones. They are uploaded once, and again if the file changes."""
    if path is None:
        return _shipped(device)
    if not Path(path).is_file():
        raise FileNotFoundError(f"gate {path} is not a file. Make one with `torchfuse train gate`.")
    stat = Path(path).stat()
    return _upload(Path(path), device, (stat.st_ino, stat.st_mtime_ns))


@cache
def _shipped(device: torch.device) -> Tensor:
    return _upload(SHIPPED, device, None)


@cache  # never evicted: a captured CUDA graph keeps reading the tensor
def _upload(path: Path, device: torch.device, stamp: object) -> Tensor:
    with torch.inference_mode(False):  # a later call may need gradients
        return load(path).to(device)
