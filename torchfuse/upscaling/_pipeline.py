"""Both methods from end to end, on a checked call."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from torchfuse._contract import ValueRange
from torchfuse._pixels import without_autocast
from torchfuse._stages import stage
from torchfuse.upscaling import _coherence, _estimate, _levels, _matching, _patches, _planes, _stopping
from torchfuse.upscaling._engine import Engine
from torchfuse.upscaling._history import History
from torchfuse.upscaling._resample import bicubic, resize

# Source pixels worked on at once, unless one image has more.
CPU_PIECE, DEVICE_PIECE, KERNEL_PIECE = 2**15, 2**20, 2**23
# The pixels overrule a file when the chance is below this that its level is right, or too light by only one.
DOUBT = 0.05


class Job(NamedTuple):
    images: Tensor
    size: tuple[int, int]
    method: str
    span: ValueRange
    engine: Engine
    strength: int | None = None  # the anchored level or the paper's step count, where it is not to be found
    declared: int | None = None  # the level that a file states. An earlier, heavier compression still counts
    history: History | None = None

    @property
    def scale(self) -> int:
        """The nearest that has tables."""
        wanted = (self.size[0] * self.size[1] / (self.images.shape[2] * self.images.shape[3])) ** 0.5
        return min(max(int(wanted + 0.5), _patches.SCALES[0]), _patches.SCALES[-1])


class Trace(NamedTuple):
    """What happened to some images, on the scale of the planes."""

    noise: Tensor
    detail: Tensor
    strength: Tensor
    ratios: Tensor | None = None


def engine(patches: str | None, device: torch.device, search: str, triton: bool) -> Engine:
    return _engine(_patches.on_device(patches, device), search, triton)


@cache
def _engine(patches: _patches.Patches, search: str, triton: bool) -> Engine:
    if not triton:
        return Engine(patches, search)
    from torchfuse.upscaling._triton import TritonEngine

    return TritonEngine(patches, search)


def run(job: Job, traces: list[Trace] | None = None) -> Tensor:
    images, anchored = job.images.detach(), job.method == "anchored"
    height, width = images.shape[2:]
    out, native = _planes.allocate(images, job.size), (height * job.scale, width * job.scale)
    budget = CPU_PIECE if images.is_cpu else KERNEL_PIECE if anchored and job.engine.fused else DEVICE_PIECE
    count = 1 if job.history and not anchored else max(budget // (height * width), 1)
    with without_autocast(images):
        for first in range(0, len(images), count):
            source, target = images[first : first + count], out[first : first + count]
            if job.size != native:
                target = source.new_empty((*source.shape[:2], *native), dtype=torch.float32)
            (_run_anchored if anchored else _run_paper)(job._replace(images=source), target, traces)
            if job.size != native:
                resample(target, source, job.span, out[first : first + count])
    return out


def resample(enlarged: Tensor, source: Tensor, span: ValueRange, out: Tensor) -> None:
    """Bring float32 images at the nearest scale to the size of ``out``."""
    enlarged[:, 3:] -= span.high  # opaque stays exactly so
    values = resize(enlarged, (out.shape[2], out.shape[3]))
    values[:, 3:] += span.high
    _planes.store(out, values, source, span)


def strength(job: Job) -> int:
    """The one figure of a whole image that its tiles need."""
    planes = _planes.from_images(job.images, job.span)
    return int(_find_levels(job, planes) if job.method == "anchored" else _regularise(job, planes).steps)


def _find_levels(job: Job, planes: Tensor, cuts: Tensor | None = None) -> Tensor:
    if job.strength is not None:
        return planes.new_full((len(planes),), job.strength, dtype=torch.long)
    chances = _estimate.chances(planes, job.engine.patches.estimator_hidden, job.engine.patches.estimator_output)
    if job.history is not None and cuts is not None:
        return job.history.steady_levels(chances, cuts)
    levels = _estimate.quantile(chances, 0.5)
    if job.declared is None:
        return levels
    return torch.where(_estimate.quantile(chances, DOUBT) > job.declared + 1, levels, job.declared)


def _run_anchored(job: Job, out: Tensor, traces: list[Trace] | None) -> None:
    planes = _planes.from_images(job.images, job.span)
    with stage("quality estimate"):
        cuts = None if job.history is None else job.history.cuts(planes[:, :1])
        levels = _find_levels(job, planes, cuts)
    if job.history is not None and cuts is not None:
        planes = job.history.steady_planes(planes, cuts)
    with stage("PDE"):
        cleaned = job.engine.regularise(
            planes, levels, len(_levels.STEPS) - 1 if job.strength is None else job.strength
        )
    with stage("cleaning regression"):
        job.engine.clean(planes, cleaned, levels)
    with stage("detail regression and bicubic"):
        job.engine.enlarge(out, job.images, planes, cleaned, levels, job.span)
    if traces is not None:
        y, bounds = cleaned[:, :1].contiguous(), ValueRange(0.0, _planes.WHITE)
        soft = bicubic(y, out.shape[2] // y.shape[2])
        job.engine.enlarge(sharp := torch.empty_like(soft), y, planes, y, levels, bounds)
        traces.append(Trace(planes - cleaned, sharp - soft, levels))


def _regularise(job: Job, planes: Tensor) -> _stopping.Regularised:
    if job.strength is not None:
        return _stopping.fixed(planes, job.strength, job.engine.step)
    history = job.history or History()
    if job.history is not None and history.cuts(planes[:, :1]):
        history.slope = history.matches = None
    found = _stopping.regularise(planes, job.scale, job.engine.step, history.slope)
    history.slope = found.slope
    return found


def _run_paper(job: Job, out: Tensor, traces: list[Trace] | None) -> None:
    planes, database, search = _planes.from_images(job.images, job.span), job.engine.patches, job.engine.search_database
    with stage("PDE and its stop"):
        smooth, scale, details = _regularise(job, planes), out.shape[2] // planes.shape[2], []
    for n, image in enumerate(smooth.planes.split(1)):
        with stage("edges and patches"):
            soft = bicubic(image[:, :1], scale)[0, 0]
            found = _matching.primitives(soft)
        with stage("search"):
            if job.history is None:
                index = search(_matching.keys(found, database.key_basis), 1)[:, 0]
            else:
                index, job.history.matches = _coherence.match(soft.shape, found, job.history.matches, database, search)
        with stage("detail and bicubic"):
            details.append(_matching.detail(soft.shape, found, index, database))
            colours = bicubic(_planes.to_colours(image), scale)
            colours[:, :3] += details[-1]
        _planes.store(out[n : n + 1], _planes.to_values(colours, job.span), job.images[n : n + 1], job.span)
    if traces is not None:
        traces.append(Trace(planes - smooth.planes, torch.stack(details)[:, None], smooth.steps, smooth.ratios))
