"""The public calls: check the arguments, choose a backend, run."""

import os
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from torchfuse import _contract
from torchfuse._options import BACKENDS, DEFAULT_DETAIL, FACES, METHODS
from torchfuse._pixels import colours
from torchfuse.faces import FaceCorrection, FaceDecisions
from torchfuse.fusion import _adaptive, _faces, _gate, _paper, _reference
from torchfuse.fusion._reference import Job

HAS_TRITON = find_spec("triton") is not None

GatePath = str | os.PathLike[str]


def fuse(
    batch_struct: Tensor,
    batch_prc: Tensor,
    *,
    method: str = "adaptive",
    detail: float | None = None,
    mask: Tensor | None = None,
    faces: str | FaceCorrection = "auto",
    value_range: tuple[float, float] | None = None,
    backend: str = "auto",
    gate: GatePath | None = None,
) -> Tensor:
    """Merge a faithful but soft batch with a sharp but unreliable one.

    Args:
        batch_struct: The faithful images, ``(N, C, H, W)`` or ``(C, H, W)``: grey, RGB or RGBA, as uint8,
            uint16 or any float.
        batch_prc: The sharp images, of the same shape, dtype and device.
        method: ``"adaptive"`` is ours. ``"paper"`` and ``"edge"`` are Kim and Nah's Our2 and Our1.
        detail: Adaptive only. 0 returns ``batch_struct``, 0.5 is the default, and 1 keeps the most of
            ``batch_prc``.
        mask: Bools or weights in 0..1 that pin regions to ``batch_struct``: ``(H, W)``, ``(N, H, W)`` or
            ``(N, 1, H, W)``.
        faces: ``"fgresq"`` gives each face to the source that FGResQ scores best, ``"struct"`` pins faces to
            ``batch_struct``, and ``"off"`` does neither. ``"auto"`` is ``"fgresq"`` for ``method="paper"`` and
            ``"off"`` otherwise. Or a :class:`FaceCorrection`.
        value_range: ``(low, high)`` of float inputs. Without it they must lie in about 0..1.
        backend: ``"triton"``, ``"torch"``, or ``"auto"`` for Triton on CUDA and torch elsewhere.
        gate: Adaptive only. A file from ``torchfuse train gate``, in place of the shipped weights.

    Returns:
        Images with the shape, dtype, device, memory format and alpha of ``batch_struct``, differentiable
        in both inputs.

    Example:
        >>> struct, prc = torch.rand(2, 4, 3, 64, 64)
        >>> fuse(struct, prc).shape
        torch.Size([4, 3, 64, 64])
    """
    job = _prepare(batch_struct, batch_prc, method, detail, mask, faces, value_range, backend, gate)
    if (correction := _faces.resolve(faces, method)) is None:
        result = _run(job, backend)
    else:
        result = _faces.fuse(job, correction, partial(_run, backend=backend)).result
    return result if batch_struct.dim() == 4 else result.squeeze(0)


@dataclass(frozen=True)
class Explanation:
    """A result and the maps behind it. Maps are floats with the images' batch axis and size."""

    result: Tensor
    """What :func:`fuse` returns."""
    gains: dict[str, Tensor] | None = None
    """Adaptive: by band, the one-channel share of ``prc - struct`` that was added."""
    edge_mask: Tensor | None = None
    """Paper and edge: the one-channel weight of struct in the blend."""
    corrected: Tensor | None = None
    """Paper: the colours of prc after stage 1, in the inputs' value range."""
    mask: Tensor | None = None
    """The caller's mask, with one channel."""
    faces: FaceDecisions | None = None
    """With a face stage: its boxes, scores, winners and masks."""


def explain(
    batch_struct: Tensor,
    batch_prc: Tensor,
    *,
    method: str = "adaptive",
    detail: float | None = None,
    mask: Tensor | None = None,
    faces: str | FaceCorrection = "auto",
    value_range: tuple[float, float] | None = None,
    backend: str = "auto",
    gate: GatePath | None = None,
) -> Explanation:
    """Run :func:`fuse`, and return the maps that decided the result too.

    Example:
        >>> struct, prc = torch.rand(2, 4, 3, 64, 64)
        >>> explain(struct, prc).gains["fine"].shape
        torch.Size([4, 1, 64, 64])
    """
    job = _prepare(batch_struct, batch_prc, method, detail, mask, faces, value_range, backend, gate)
    struct, prc = colours(job.struct), colours(job.prc)

    def shaped(maps: Tensor) -> Tensor:
        return maps if batch_struct.dim() == 4 else maps.squeeze(0)

    if (correction := _faces.resolve(faces, method)) is None:
        found = Explanation(shaped(_run(job, backend)))
    else:
        result, prc, decisions = _faces.fuse(job, correction, partial(_run, backend=backend))
        found = Explanation(shaped(result), faces=FaceDecisions(*map(shaped, decisions)))
    if job.mask is not None:
        found = replace(found, mask=shaped(job.mask.to(struct.dtype).clamp(0, 1)))
    if job.weights is not None:
        gains = _adaptive.gain_maps(struct, prc, job.weights, job.detail, job.low, job.high)
        return replace(found, gains={band: shaped(gain) for band, gain in gains.items()})
    stages = _paper.run(struct, prc, job.low, job.high, match=method == "paper")
    corrected = shaped(stages.corrected) if method == "paper" else None
    return replace(found, edge_mask=shaped(stages.edge_mask), corrected=corrected)


class Fuse(torch.nn.Module):
    """:func:`fuse` as a module. It has no parameters or buffers, so ``.half()`` and optimisers leave it be.

    Example:
        >>> struct, prc = torch.rand(2, 4, 3, 64, 64) * 2 - 1
        >>> Fuse(detail=0.7, value_range=(-1, 1))(struct, prc).shape
        torch.Size([4, 3, 64, 64])
    """

    def __init__(
        self,
        *,
        method: str = "adaptive",
        detail: float | None = None,
        faces: str | FaceCorrection = "auto",
        value_range: tuple[float, float] | None = None,
        backend: str = "auto",
        gate: GatePath | None = None,
    ) -> None:
        super().__init__()
        _check_options(method, detail, faces, backend, gate)
        _faces.resolve(faces, method)  # missing weights fail now, not at the first batch
        if gate is not None:
            gate = os.path.abspath(gate)  # noqa: PTH100
            _gate.on_device(gate, torch.device("cpu"))
        self.options: dict[str, Any] = {
            "method": method,
            "detail": None if detail is None else float(detail),
            "faces": faces,
            "value_range": None if value_range is None else _contract.check_value_range(value_range),
            "backend": backend,
            "gate": gate,
        }

    def forward(self, batch_struct: Tensor, batch_prc: Tensor, mask: Tensor | None = None) -> Tensor:
        return fuse(batch_struct, batch_prc, mask=mask, **self.options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items() if value is not None)


def _check_options(
    method: str, detail: float | None, faces: str | FaceCorrection, backend: str, gate: GatePath | None
) -> None:
    _contract.check_choice("method", method, METHODS)
    if not isinstance(faces, FaceCorrection):
        _contract.check_choice("faces", faces, FACES)
    _contract.check_choice("backend", backend, BACKENDS)
    if method != "adaptive" and (detail is not None or gate is not None):
        option = "detail" if detail is not None else "gate"
        raise ValueError(f"{option} is for method='adaptive', but got method={method!r}. Leave one out.")
    if detail is not None and not (isinstance(detail, Real) and 0 <= detail <= 1):
        raise ValueError(f"detail must be a number from 0 to 1, but got {detail!r}.")


def _prepare(
    struct: Tensor,
    prc: Tensor,
    method: str,
    detail: float | None,
    mask: Tensor | None,
    faces: str | FaceCorrection,
    value_range: tuple[float, float] | None,
    backend: str,
    gate: GatePath | None,
) -> Job:
    _check_options(method, detail, faces, backend, gate)
    _contract.check_pair(struct, prc)
    span = _contract.resolve_range(value_range, batch_struct=struct, batch_prc=prc)
    if struct.dim() == 3:
        struct, prc = struct.unsqueeze(0), prc.unsqueeze(0)
    if mask is not None:
        mask = _contract.batched_mask(mask, struct)
    weights = None
    if method == "adaptive":
        weights = _gate.on_device(None if gate is None else str(gate), struct.device)
    return Job(struct, prc, mask, weights, method, DEFAULT_DETAIL if detail is None else float(detail), *span)


def _run(job: Job, backend: str) -> Tensor:
    if backend == "torch" or (backend == "auto" and not (job.struct.is_cuda and HAS_TRITON)):
        return _reference.fuse(job)
    if not HAS_TRITON:
        raise ValueError("backend='triton' needs Triton, which comes with torch for Linux. Use backend='auto'.")
    from torchfuse.fusion import _triton

    return _triton.fuse(job)
