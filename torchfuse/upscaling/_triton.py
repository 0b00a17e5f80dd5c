"""The heavy steps as Triton kernels, which get their constants from the PyTorch versions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfuse._contract import ValueRange
from torchfuse.upscaling import _anchored, _levels, _pde, _planes, _resample, _search
from torchfuse.upscaling._engine import Engine
from torchfuse.upscaling._patches import Patches
from torchfuse_kernels import anchored, pde, search

PDE = pde.Constants(_pde.TIME_STEP, _pde.SIDE_TAP, _pde.EPSILON)
ANCHORED = anchored.Constants(
    _anchored.SOFTNESS,
    _search.RADIUS,
    _search.GROUP,
    _planes.WHITE,
    red_cr=_planes.TO_RGB[0][1],
    green_cb=_planes.TO_RGB[1][0],
    green_cr=_planes.TO_RGB[1][1],
    blue_cb=_planes.TO_RGB[2][0],
)


class KernelSearch:
    def __init__(self, keys: Tensor) -> None:
        self.offsets = _search.offsets(keys)
        self.keys = search.padded_keys(keys, self.offsets)

    def __call__(self, queries: Tensor, count: int) -> Tensor:
        return search.nearest(queries, self.keys, self.offsets, count, _search.GROUP)


class TritonEngine(Engine):
    fused = True

    def __init__(self, patches: Patches, search: str) -> None:
        super().__init__(patches, search)
        anchors, basis = KernelSearch(patches.anchors), patches.anchor_basis
        padded = F.pad(basis, (0, 16 - basis.shape[1], 0, 32 - len(basis)))
        self.book = anchored.Codebook(padded, anchors.keys, anchors.offsets)
        self.tables = patches.clean_table.half(), patches.detail_table.half()  # as stored, so nothing is lost
        self.steps = torch.tensor(_levels.STEPS, device=basis.device)

    def exact_search(self, keys: Tensor) -> _search.Search:
        return KernelSearch(keys)

    def step(self, planes: Tensor) -> Tensor:
        planes = planes.contiguous()
        return pde.step(planes, torch.empty_like(planes), PDE)

    def regularise(self, planes: Tensor, levels: Tensor, most: int) -> Tensor:
        smooth, spare, steps = planes.clone(), torch.empty_like(planes), self.steps[levels]
        for index in range(0, _levels.STEPS[most], 2):
            pde.step(pde.step(smooth, spare, PDE, steps, index), smooth, PDE, steps, index)
        return smooth

    def clean(self, planes: Tensor, smooth: Tensor, levels: Tensor) -> None:
        found = anchored.regress(planes, smooth, levels, self.book, self.tables[0], ANCHORED)
        anchored.clean(planes, found, levels, self.patches.decoder_1, smooth)

    def enlarge(
        self, out: Tensor, images: Tensor, planes: Tensor, cleaned: Tensor, levels: Tensor, span: ValueRange
    ) -> None:
        scale = out.shape[2] // images.shape[2]
        found = anchored.regress(planes, cleaned, levels, self.book, self.tables[1], ANCHORED)
        decoder, taps = self.patches.decoder(scale), _resample.taps(scale, out.device)
        anchored.render(out, images, cleaned, found, levels, decoder, taps, span.low, span.high, ANCHORED)
