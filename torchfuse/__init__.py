"""Make super-resolution output both faithful and sharp."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchfuse.faces import FaceCorrection, detect_faces
    from torchfuse.fusion import Explanation, Fuse, explain, fuse

__all__ = ["Explanation", "FaceCorrection", "Fuse", "detect_faces", "explain", "fuse"]

# Names load on first use, so that the command line can print its help without importing torch.
_HOMES = {**dict.fromkeys(__all__, "fusion"), "FaceCorrection": "faces", "detect_faces": "faces"}


def __getattr__(name: str) -> Any:
    if name == "faces":
        return import_module("torchfuse.faces")
    if name not in _HOMES:
        raise AttributeError(f"module 'torchfuse' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"torchfuse.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
