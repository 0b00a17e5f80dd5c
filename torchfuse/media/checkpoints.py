"""Read other people's checkpoints without running code from them."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from torchfuse._extras import require


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"The checkpoint {path} does not exist.")
    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or holds more than tensors and could run code, or is in the format from before "
            "PyTorch 1.6, which 2.16 no longer loads safely. Download it again, or save its tensors as .safetensors."
        ) from error
    if not isinstance(state, dict):
        raise ValueError(f"{path} holds a {type(state).__name__}, not a model's weights.")
    return state


def spandrel_model(path: Path, purpose: str, fix: str) -> Any:
    """spandrel's descriptor of the model in a checkpoint, frozen."""
    spandrel, state = require("spandrel", f"Loading a {purpose}"), read(path)
    try:
        with torch.random.fork_rng([]):
            descriptor = spandrel.ModelLoader().load_from_state_dict(state)
    except (spandrel.UnsupportedModelError, RuntimeError) as error:
        raise ValueError(f"{path} is no {purpose} that spandrel loads. {fix}") from error
    descriptor.model.requires_grad_(False).eval()
    return descriptor
