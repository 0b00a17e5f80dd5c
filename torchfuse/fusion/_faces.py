"""Fusion with a face stage: restore prc, fuse, correct, and only then mask and round."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from torch import Tensor

from torchfuse._pixels import colours, uncompiled
from torchfuse._stages import stage
from torchfuse.faces import FaceCorrection, FaceDecisions, FGResQ, _correction, _restore
from torchfuse.fusion import _adaptive, _paper, _reference
from torchfuse.fusion._reference import Job

PIN_TO_STRUCT = FaceCorrection()


class Outcome(NamedTuple):
    result: Tensor
    prc: Tensor  # the colours that were fused, which a restorer changes
    decisions: FaceDecisions


def resolve(faces: str | FaceCorrection, method: str) -> FaceCorrection | None:
    if isinstance(faces, FaceCorrection):
        return faces
    if faces == "fgresq" or (faces == "auto" and method == "paper"):
        return uncompiled(_with_fgresq)()
    return PIN_TO_STRUCT if faces == "struct" else None


@cache
def _with_fgresq() -> FaceCorrection:
    try:
        return FaceCorrection(scorer=FGResQ())
    except (OSError, ValueError, ModuleNotFoundError) as error:
        raise type(error)(
            f'{error}\nWithout FGResQ, faces="struct" (--faces struct) pins faces to struct, and faces="off" '
            "(--faces off) leaves them as fused."
        ) from error


def fuse(job: Job, correction: FaceCorrection, run: Callable[[Job], Tensor]) -> Outcome:
    struct, prc = colours(job.struct), colours(job.prc)
    inner = job._replace(struct=struct, prc=prc, mask=None)
    if correction.restorer is not None:
        faces = _correction.find(correction, prc, job.low, job.high)
        restored = uncompiled(_restore.restore)(prc, faces, correction.restorer, job.low, job.high)
        inner = inner._replace(prc=_reference.limit(restored.clone(), struct, prc, job))
    blend = run(inner)

    def corrected_prc(index: Tensor) -> Tensor:
        if job.method == "paper":
            return _paper.match_lightness(struct[index], inner.prc[index], job.low, job.high)
        return _adaptive.recolour(struct[index], inner.prc[index])

    if correction.restorer is not None and correction.scorer is None:  # as in the paper's section 4.4
        decisions = _correction.leave(faces, blend)
    else:
        with stage("face detection"):
            faces = _correction.find(correction, blend, job.low, job.high)
        with stage("face correction"):
            blend, decisions = _correction.correct(
                faces, correction.scorer, struct, blend, corrected_prc, job.low, job.high, taper=job.method != "paper"
            )
    return Outcome(_reference.assemble(_reference.finish(blend, struct, prc, job), job.struct), inner.prc, decisions)
