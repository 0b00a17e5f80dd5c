"""The public calls: check the arguments, choose a backend, run."""

import os
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfuse import _backends, _contract
from torchfuse._options import BACKENDS, DEFAULT_DETAIL, DILATION, FACES, FILTER_SIZES, METHODS, SOBEL
from torchfuse._pixels import colours
from torchfuse._stages import stage
from torchfuse._tiles import Tiles
from torchfuse.faces import FaceCorrection, FaceDecisions
from torchfuse.fusion import _adaptive, _faces, _gate, _paper, _reference, _tiled
from torchfuse.fusion._reference import Job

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
    sobel: int | None = None,
    dilation: int | None = None,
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
        sobel: Paper and edge only. The odd size of the Sobel filter, from 3, the default, to 15.
        dilation: Paper and edge only. The odd size of the edge mask's dilation, from 3 to 15. The default is 7.

    Returns:
        Images with the shape, dtype, device, memory format and alpha of ``batch_struct``, differentiable
        in both inputs.

    Example:
        >>> struct, prc = torch.rand(2, 4, 3, 64, 64)
        >>> fuse(struct, prc).shape
        torch.Size([4, 3, 64, 64])
    """
    options = Options(method, detail, faces, value_range, backend, gate, sobel, dilation)
    result = options.run(options.job(batch_struct, batch_prc, mask))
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
    sobel: int | None = None,
    dilation: int | None = None,
) -> Explanation:
    """Run :func:`fuse`, and return the maps that decided the result too.

    Example:
        >>> struct, prc = torch.rand(2, 4, 3, 64, 64)
        >>> explain(struct, prc).gains["fine"].shape
        torch.Size([4, 1, 64, 64])
    """
    options = Options(method, detail, faces, value_range, backend, gate, sobel, dilation)
    job = options.job(batch_struct, batch_prc, mask)
    struct, prc = colours(job.struct), colours(job.prc)

    def shaped(maps: Tensor) -> Tensor:
        return maps if batch_struct.dim() == 4 else maps.squeeze(0)

    if (correction := _faces.resolve(faces, method)) is None:
        found = Explanation(shaped(options.blend(job)))
    else:
        result, prc, decisions = _faces.fuse(job, correction, options.blend)
        found = Explanation(shaped(result), faces=FaceDecisions(*map(shaped, decisions)))
    if job.mask is not None:
        found = replace(found, mask=shaped(job.mask.to(struct.dtype).clamp(0, 1)))
    if job.weights is not None:
        gains = _adaptive.gain_maps(struct, prc, job.weights, job.detail, job.low, job.high)
        return replace(found, gains={band: shaped(gain) for band, gain in gains.items()})
    stages = _paper.run(struct, prc, job.low, job.high, job.filters, method == "paper")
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
        sobel: int | None = None,
        dilation: int | None = None,
    ) -> None:
        super().__init__()
        Options(method, detail, faces, value_range, backend, gate, sobel, dilation).check()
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
            "sobel": sobel,
            "dilation": dilation,
        }

    def forward(self, batch_struct: Tensor, batch_prc: Tensor, mask: Tensor | None = None) -> Tensor:
        return fuse(batch_struct, batch_prc, mask=mask, **self.options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items() if value is not None)


class Options(NamedTuple):
    method: str = "adaptive"
    detail: float | None = None
    faces: str | FaceCorrection = "auto"
    value_range: tuple[float, float] | None = None
    backend: str = "auto"
    gate: GatePath | None = None
    sobel: int | None = None
    dilation: int | None = None

    @property
    def filters(self) -> _paper.Filters:
        return _paper.Filters(self.sobel or SOBEL, self.dilation or DILATION)

    def check(self) -> None:
        _contract.check_choice("method", self.method, METHODS)
        if not isinstance(self.faces, FaceCorrection):
            _contract.check_choice("faces", self.faces, FACES)
        _contract.check_choice("backend", self.backend, BACKENDS)
        adaptive = self.method == "adaptive"
        sizes = (("sobel", self.sobel), ("dilation", self.dilation))
        for option, value in sizes if adaptive else (("detail", self.detail), ("gate", self.gate)):
            if value is not None:
                owner = "'paper' or 'edge'" if adaptive else "'adaptive'"
                raise ValueError(f"{option} is for method={owner}, but got method={self.method!r}. Leave one out.")
        if self.detail is not None and not (isinstance(self.detail, Real) and 0 <= self.detail <= 1):
            raise ValueError(f"detail must be a number from 0 to 1, but got {self.detail!r}.")
        for option, size in sizes:
            if size is not None and not (isinstance(size, int) and size in FILTER_SIZES):
                raise ValueError(f"{option} must be an odd number from 3 to 15, but got {size!r}.")
        if self.backend == "triton" and self.filters != _paper.Filters():
            raise ValueError(f"The kernels have only sobel={SOBEL} and dilation={DILATION}. Use backend='auto'.")

    def job(self, struct: Tensor, prc: Tensor, mask: Tensor | None) -> Job:
        self.check()
        _contract.check_pair(struct, prc)
        span = _contract.resolve_range(self.value_range, batch_struct=struct, batch_prc=prc)
        if struct.dim() == 3:
            struct, prc = struct.unsqueeze(0), prc.unsqueeze(0)
        if mask is not None:
            mask = _contract.batched_mask(mask, struct)
        weights = None
        if self.method == "adaptive":
            weights = _gate.on_device(None if self.gate is None else str(self.gate), struct.device)
        detail = DEFAULT_DETAIL if self.detail is None else float(self.detail)
        return Job(struct, prc, mask, weights, self.method, detail, *span, self.filters)

    def blend(self, job: Job) -> Tensor:
        """All but the face stage."""
        if job.filters != _paper.Filters() or not _backends.uses_triton(self.backend, job.struct):
            return _reference.fuse(job)
        from torchfuse.fusion import _triton

        with stage("kernels"):
            return _triton.fuse(job)

    def run(self, job: Job, tiles: Tiles | None = None) -> Tensor:
        blend = self.blend if tiles is None else partial(_tiled.fuse, tiles=tiles, run=self.blend)
        correction = _faces.resolve(self.faces, self.method)
        return blend(job) if correction is None else _faces.fuse(job, correction, blend).result
