"""The heavy steps in plain PyTorch, with one file's contents on one device."""

from functools import cached_property

from torch import Tensor

from torchfuse._contract import ValueRange
from torchfuse.upscaling import _anchored, _pde
from torchfuse.upscaling._patches import Patches
from torchfuse.upscaling._search import FaissSearch, Search, TorchSearch, faiss_serves


class Engine:
    fused = False  # whether the anchored stages keep their patches out of memory

    def __init__(self, patches: Patches, search: str) -> None:
        self.patches, self.search = patches, search

    def exact_search(self, keys: Tensor) -> Search:
        return TorchSearch(keys)

    @cached_property
    def search_database(self) -> Search:
        keys = self.patches.keys
        use_faiss = self.search == "faiss" or (self.search == "auto" and faiss_serves(keys.device))
        return FaissSearch(keys) if use_faiss else self.exact_search(keys)

    @cached_property
    def search_anchors(self) -> Search:
        return (FaissSearch if self.search == "faiss" else TorchSearch)(self.patches.anchors)

    def step(self, planes: Tensor) -> Tensor:
        return _pde.step(planes)

    def regularise(self, planes: Tensor, levels: Tensor, most: int) -> Tensor:
        return _anchored.regularise(planes, levels, most)

    def clean(self, planes: Tensor, smooth: Tensor, levels: Tensor) -> None:
        _anchored.clean(planes, smooth, levels, self.patches, self.search_anchors)

    def enlarge(
        self, out: Tensor, images: Tensor, planes: Tensor, cleaned: Tensor, levels: Tensor, span: ValueRange
    ) -> None:
        _anchored.enlarge(out, images, planes[:, :1], cleaned, levels, span, self.patches, self.search_anchors)
