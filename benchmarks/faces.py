"""Time face detection, and what pinning faces adds to a fusion, on a GPU if there is one.

python -m benchmarks.faces
"""

from functools import partial

import torch

import torchfuse
from benchmarks import common, speed

BATCH = 32


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    struct, prc = (x.to(device) for x in speed.real_pixels(BATCH, 512, 512))
    calls = {
        "detect_faces": partial(torchfuse.detect_faces, struct),
        "detect_faces, uint8": partial(torchfuse.detect_faces, (struct * 255).byte()),
        "fuse": partial(torchfuse.fuse, struct, prc),
        "fuse, faces='struct'": partial(torchfuse.fuse, struct, prc, faces="struct"),
    }
    results = {}
    for name, (lower, median, upper) in speed.measure(calls, device, rounds=5).items():
        results[name] = {"ms": median, "quartiles": [lower, upper], "images_a_second": round(BATCH / median * 1e3)}
        print(f"{name:22}", results[name])
    common.save(f"faces-{device}", results, device)


if __name__ == "__main__":
    main()
