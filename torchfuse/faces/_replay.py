"""Run a function of many small CUDA kernels as one graph launch."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

Function = Callable[..., tuple[Tensor, ...]]

KEPT = 8  # calls remembered. A graph keeps its working memory.


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]


_seen: OrderedDict[Hashable, _Capture | None] = OrderedDict()
_lock = threading.Lock()


def replay(key: Hashable, function: Function, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Call ``function``, which ``key`` identifies. Shapes that come a second time on a stream are captured."""
    if not inputs[0].is_cuda or torch.cuda.is_current_stream_capturing():
        return function(*inputs)
    with _lock, torch.cuda.device(inputs[0].device), torch.inference_mode(False), torch.no_grad():
        key = (key, torch.cuda.current_stream(), *(x.shape for x in inputs))
        repeated = key in _seen
        capture = _seen.pop(key, None) or (_capture(function, inputs) if repeated else None)
        _seen[key] = capture
        if len(_seen) > KEPT:
            _seen.popitem(last=False)
        if capture is None:
            return function(*inputs)
        for static, fresh in zip(capture.inputs, inputs, strict=True):
            static.copy_(fresh)
        capture.graph.replay()
        return tuple(output.clone() for output in capture.outputs)


def _capture(function: Function, inputs: tuple[Tensor, ...]) -> _Capture:
    graph, static, side = torch.cuda.CUDAGraph(), [x.clone() for x in inputs], torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function(*static)  # libraries set up their workspaces for each stream
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        outputs = function(*static)
    return _Capture(graph, static, outputs)
