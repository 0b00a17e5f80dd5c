"""Fuse two images, two videos or two folders, or one source through two models."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from torchfuse._contract import check_choice
from torchfuse._options import DEFAULT_DETAIL, FITS, MODEL_TILE
from torchfuse.faces import GFPGAN, FaceCorrection, detect_faces
from torchfuse.fusion import _faces, _gate
from torchfuse.fusion._api import Options
from torchfuse.jobs import _plan
from torchfuse.jobs._fuse_task import FuseTask
from torchfuse.jobs._models import Model
from torchfuse.jobs._runner import PathLike, Report, Runner
from torchfuse.jobs._task import Item
from torchfuse.media import files
from torchfuse.upscaling import _patches


def fuse_files(
    struct: PathLike,
    prc: PathLike | None,
    output: PathLike,
    *,
    method: str = "adaptive",
    detail: float | None = None,
    mask: PathLike | None = None,
    faces: str = "auto",
    face_restorer: PathLike | None = None,
    face_tile: int | None = None,
    backend: str = "auto",
    gate: PathLike | None = None,
    sobel: int | None = None,
    dilation: int | None = None,
    fit: str | None = None,
    struct_suffix: str | None = None,
    prc_suffix: str | None = None,
    struct_model: PathLike | None = None,
    prc_model: PathLike | None = None,
    model_tile: int = MODEL_TILE,
    **job: Any,
) -> Report:
    """``torchfuse fuse``, with its flags as keywords. What cannot start raises; what fails is in the report.

    With ``prc=None``, ``struct`` is the source of both models.
    """
    runner, options = Runner(**job), Options(method, detail, faces, None, backend, gate, sobel, dilation)
    options.check()
    if prc is None and prc_model is None:
        raise ValueError("There is no PRC. Give a second input, or --prc-model to make it from the first.")
    if prc is None and struct_model is None:
        fit = "upscale"
    if fit is not None:
        check_choice("fit", fit, FITS)
    models = [
        None if path is None else Model(Path(path), runner.place, model_tile) for path in (struct_model, prc_model)
    ]
    task = FuseTask(options._replace(faces=face_stage(faces, method, face_restorer, face_tile)), fit, models)
    # What cannot load fails once, here.
    task.fuse(*[torch.zeros(0, 3, 1, 1, dtype=torch.uint8, device=runner.place)] * 2)
    weights = (gate or _gate.SHIPPED, face_restorer, struct_model, prc_model, fit == "upscale" and _patches.SHIPPED)
    task.settings = {
        "fuse": [method, DEFAULT_DETAIL if detail is None else float(detail), options.filters],
        "faces": [faces, face_tile],
        "inputs": [fit, model_tile],
        "weights": [files.digest_of(Path(path)) if path else None for path in weights],
    }

    def plan() -> _plan.Plan:
        inputs = [Path(struct)] if prc is None else [Path(struct), Path(prc)]
        suffixes = [struct_suffix, prc_suffix][: len(inputs)]
        found = _plan.plan(inputs, Path(output), runner.format, None if mask is None else Path(mask), suffixes)
        if prc is not None:
            return found
        return found._replace(items=[Item((item.inputs[0], *item.inputs), item.output) for item in found.items])

    return runner.run(task, plan)


def face_stage(faces: str, method: str, restorer: PathLike | None, tile: int | None) -> FaceCorrection | str:
    """The ``faces`` option for files, where every face gets a slot. As in the paper, a restorer replaces "auto"."""
    if restorer is not None and faces == "struct":
        raise ValueError("--faces struct would discard what --face-restorer makes. Leave one out.")
    named = _faces.resolve("off" if restorer is not None and faces == "auto" else faces, method)
    if named is None and restorer is None:
        if tile is not None:
            raise ValueError("--face-tile needs a face stage. Add --faces struct, --faces fgresq or --face-restorer.")
        return "off"
    detector = partial(detect_faces, slots=None, tile=tile, value_range=(0, 1))
    return FaceCorrection(detector, named.scorer if named else None, GFPGAN(restorer) if restorer else None)
