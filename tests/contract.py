"""The tensor contract as one check, and everything that is held to it."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import torchfuse
from tests.support import KERNEL_DEVICE, METHODS, TOLERANCE, distance, needs_triton
from torchfuse._contract import FULL_SCALE

FUNCTIONS = {
    "fuse": torchfuse.fuse,
    "Fuse": lambda struct, prc, mask=None, **options: torchfuse.Fuse(**options)(struct, prc, mask),
    "explain": lambda *images, **options: torchfuse.explain(*images, **options).result,
}


class Subject(NamedTuple):
    function: Callable
    method: str
    backend: str
    device: str

    def __call__(self, struct, prc, **options):
        return self.function(struct, prc, method=self.method, backend=self.backend, **{"faces": "off", **options})


def subjects(functions=("fuse",)):
    places = [
        ("torch", "cpu", []),
        ("triton", KERNEL_DEVICE, [needs_triton]),
        ("torch", "cuda", [pytest.mark.gpu]),
    ]
    return [
        pytest.param(
            Subject(FUNCTIONS[name], method, backend, device), marks=marks, id=f"{name}-{method}-{backend}-{device}"
        )
        for name in functions
        for method in METHODS
        for backend, device, marks in places
    ]


def check(subject, struct, prc, **options):
    """Call once, assert all that one call can show, and return the result."""
    before = struct.clone(), prc.clone()
    result = subject(struct, prc, **options)

    assert distance(struct, before[0]) == 0 and distance(prc, before[1]) == 0, "an input was written to"
    assert (result.shape, result.dtype, result.device) == (struct.shape, struct.dtype, struct.device)
    if result.numel():
        pointers = [x.untyped_storage().data_ptr() for x in (result, struct, prc)]
        assert pointers[0] not in pointers[1:], "the result aliases an input"
        strides = zip(result.shape, result.stride(), torch.empty_like(struct).stride(), strict=True)
        assert all(size == 1 or got == wanted for size, got, wanted in strides), "the memory format changed"

    s, p, r = (x.detach().cpu().double() for x in (struct, prc, result))
    low, high = options.get("value_range") or (0, FULL_SCALE.get(struct.dtype, 1))
    assert r.isfinite().all()
    assert (r >= torch.minimum(s, p).clamp(max=low)).all() and (r <= torch.maximum(s, p).clamp(min=high)).all()
    assert torch.equal(r[..., 3:, :, :], s[..., 3:, :, :]), "alpha is not struct's"

    exact = {name: value.cpu() if torch.is_tensor(value) else value for name, value in options.items()}
    reference = torchfuse.fuse(s, p, method=subject.method, **{"faces": "off", **exact, "value_range": (low, high)})
    assert distance(r, reference) <= TOLERANCE[struct.dtype] * (1 if struct.dtype in FULL_SCALE else high - low)
    return result
