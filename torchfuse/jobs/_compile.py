"""Compile fusion for a CPU, where a job is long enough to repay it."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from torchfuse.jobs._task import Item
from torchfuse.media import images

SECONDS_TO_COMPILE = 40
# Core-seconds that compiled code saves on each megapixel. From `python -m benchmarks.speed`.
SAVING = {"adaptive": 0.015, "paper": 0.12, "edge": 0.0}
HEADERS_READ = 32
LARGEST = 2**24  # pixels; compiled code holds whole images


def worth_compiling(items: Sequence[Item], method: str, megapixels: float, cores: int) -> Item | None:
    """An item of the commonest size, if compiling for that size saves half as much again as it costs."""
    needed = 1.5 * SECONDS_TO_COMPILE * cores / max(SAVING[method], 1e-9) * 1e6
    if len(items) * LARGEST < needed or not shutil.which(os.environ.get("CXX", "cl" if os.name == "nt" else "g++")):
        return None
    looked_at, forms = items[:: max(len(items) // HEADERS_READ, 1)], []
    for item in looked_at:
        with suppress(OSError, ValueError), images.opened(item.inputs[0], megapixels) as image:
            forms.append(((image.width * image.height, image.width, image.mode), item))
    for form, count in Counter(form for form, _ in forms).most_common(1):
        if form[0] <= LARGEST and form[0] * len(items) * count / len(looked_at) >= needed:
            return dict(forms)[form]
    return None
