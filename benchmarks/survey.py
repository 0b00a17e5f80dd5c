"""Time every function on shapes, dtypes and layouts that nothing was tuned to, and rank them by cost a byte.

python -m benchmarks.survey [FUNCTION]...
"""

import argparse
import statistics
import time
from functools import partial
from typing import NamedTuple

import torch

import torchfuse
from benchmarks import common
from torchfuse.jobs import samples

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PAIR, THUMBNAIL = samples.scene()[:2], samples.thumbnail()
LARGE = 500_000  # pixels of results in a call


class Form(NamedTuple):
    n: int = 1
    height: int = 768
    width: int = 1024
    channels: int = 3
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    def __str__(self):
        layout = " channels_last" if self.channels_last else ""
        return f"{self.n}x{self.channels}x{self.height}x{self.width} {str(self.dtype)[6:]}{layout}"


FORMS = [
    Form(),  # the tuned one
    Form(1, 33, 47),
    Form(256, 33, 47),
    Form(256, 128, 128),
    Form(7, 601, 803),
    Form(1, 2161, 3839),
    Form(1, 4320, 7680),
    *(Form(dtype=dtype) for dtype in (torch.uint8, torch.uint16, torch.float16, torch.bfloat16, torch.float64)),
    Form(channels_last=True),
    Form(dtype=torch.uint8, channels_last=True),
    Form(channels=1),
    Form(channels=4),
]


def backward(struct, prc, **options):
    leaves = [x.detach().requires_grad_() for x in (struct, prc)]
    return torch.autograd.grad(torchfuse.fuse(*leaves, **options), leaves, prc)


FUNCTIONS = {
    "adaptive": torchfuse.fuse,
    "module": torchfuse.Fuse(),
    "paper": partial(torchfuse.fuse, method="paper", faces="off"),
    "edge": partial(torchfuse.fuse, method="edge"),
    "faces": partial(torchfuse.fuse, faces="struct"),
    "backward": backward,
    "upscale": partial(torchfuse.upscale, scale=3),
    "video": lambda frames: torchfuse.VideoUpscaler()(frames),
}


def inputs(name, form):
    """Upscaling gets a ninth of the pixels, so that results are of one size, unless the form is tiny."""
    fusing = name not in ("upscale", "video")
    size = [side if fusing or side < 64 else side // 3 for side in form[1:3]]
    layout = torch.channels_last if form.channels_last else torch.contiguous_format
    return [
        samples.batch(samples.cover(source, form.channels, *size), form.n, form.dtype, DEVICE).contiguous(
            memory_format=layout
        )
        for source in (PAIR if fusing else [THUMBNAIL])
    ]


def once(call):
    start = time.perf_counter()
    call()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def median(call):
    first = once(call)
    return statistics.median(once(call) for _ in range(min(max(int(600 / first), 3), 30)))


def survey(name):
    function, rows = FUNCTIONS[name], {}
    first = once(partial(function, *inputs(name, Form())))
    for form in FORMS:
        if name == "backward" and not (form.dtype.is_floating_point and form.height < 4000):
            continue
        batch = inputs(name, form)
        pixels = batch[0][:, 0].numel() * (1 if len(batch) == 2 else 9)
        ms = median(partial(function, *batch))
        # Work is in float32 whatever the dtype, so bytes are counted at that width or the dtype's, if wider.
        rows[str(form)] = {
            "ms": round(ms, 2),
            "large": pixels >= LARGE,
            "cost": ms / pixels / form.channels / max(form.dtype.itemsize, 4),
        }
    tuned = rows[str(Form())]["cost"]
    for row in rows.values():
        row["times_tuned"] = round(row.pop("cost") / tuned, 2)
    sizes = (inputs(name, Form(1, 768 + 3 * i, 1024 - 3 * i)) for i in range(1, 16))
    fresh = statistics.median(once(partial(function, *batch)) for batch in sizes)
    return {"first_call_ms": round(first), "a_new_size_each_call_ms": round(fresh, 2), "forms": rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help=f"of {', '.join(FUNCTIONS)}; default: all")
    chosen, results = parser.parse_args().functions, {}
    for name in chosen or FUNCTIONS:
        results[name] = found = survey(name)
        print(name, "first call {first_call_ms} ms, a new size each call {a_new_size_each_call_ms} ms".format(**found))
        for form, row in sorted(found["forms"].items(), key=lambda item: -item[1]["times_tuned"]):
            print(
                f"  {form:44} {row['ms']:9.2f} ms {row['times_tuned']:6.2f}{'' if row['large'] else ' (small)'}",
                flush=True,
            )
    if not chosen:
        common.save(f"survey-{DEVICE.type}", results, DEVICE)


if __name__ == "__main__":
    main()
