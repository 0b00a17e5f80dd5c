"""Time files to files against a sequential OpenCV version of the paper, and check that jobs scale. Linux only.

python -m benchmarks.jobs [speed] [scaling] [interfaces]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import torch

import torchfuse
from benchmarks import baselines, common, speed
from torchfuse.media import pairing
from torchfuse.training import compression

PAIRS, ROUNDS = 100, 5


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def write_pairs(root, count, height, width, distinct=10):
    """In ``root``/s and ``root``/p, as OpenCV saves PNG. Past ``distinct``, they are links."""
    for side, batch in zip("sp", speed.real_pixels(distinct, height, width), strict=True):
        (root / side).mkdir(parents=True)
        for i in range(count):
            path = root / side / f"{i:05}.png"
            if i < distinct:
                cv2.imwrite(str(path), compression.to_bytes(batch[i] * 255).flip(0).permute(1, 2, 0).numpy())
            else:
                path.hardlink_to(root / side / f"{i % distinct:05}.png")
    return [root / "s", root / "p"]


def write_video(path, count, height, width):
    frames = compression.to_bytes(speed.real_pixels(1, height, width + 60)[1][0] * 255).permute(1, 2, 0)
    with av.open(str(path), "w") as out:
        stream = out.add_stream("libx264", 25, {"preset": "veryfast"}, height=height, width=width)
        for left in islice(cycle([*range(60), *range(60, 0, -1)]), count):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(frames[:, left : left + width].numpy().copy(), "rgb24")))
        out.mux(stream.encode())
    return path


def opencv(folders, output):
    output.mkdir()
    for path in sorted(folders[0].iterdir()):
        pair = [cv2.cvtColor(cv2.imread(str(folder / path.name)), cv2.COLOR_BGR2RGB) for folder in folders]
        cv2.imwrite(str(output / path.name), cv2.cvtColor(baselines.opencv_paper(*pair), cv2.COLOR_RGB2BGR))


def command(*arguments, launcher=()):
    """The seconds and peak megabytes of a whole process. Python's own figure would include its parent's."""
    wrapper = ["/usr/bin/time", "-f", "%M", sys.executable, *launcher, "-m", "torchfuse", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(wrapper, capture_output=True, text=True, check=True)
    return {"seconds": round(time.perf_counter() - start, 2), "megabytes": int(done.stderr.split()[-1]) // 1000}


def against_opencv(root):
    folders, output = write_pairs(root, PAIRS, 768, 1024), root / "out"
    calls = {
        "OpenCV, sequential": lambda: opencv(folders, output),
        "default": lambda: torchfuse.fuse_files(*folders, output),
        "paper": lambda: torchfuse.fuse_files(*folders, output, method="paper", faces="off"),
        "default, as a command": lambda: command("fuse", *folders, "-o", output),
    }
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            times[name].append(round(timed(call), 2))
            assert len(list(output.glob("*.png"))) == PAIRS
            shutil.rmtree(output)
    results = {name: {"seconds": statistics.median(values), "all": values} for name, values in times.items()}
    one = write_pairs(root / "one", 1, 8, 8)
    start_up = [command("fuse", *one, "-o", root / f"one{i}")["seconds"] for i in range(ROUNDS)]
    return results | {"start-up": {"seconds": statistics.median(start_up), "all": start_up}}


def scaling(root):
    results = {}
    for count in (100, 1000, 10_000):
        folders = write_pairs(root / str(count), count, 256, 256)
        for label in ("", ", all up to date"):
            results[f"{count} pairs of 256x256{label}"] = command("fuse", *folders, "-o", root / f"out{count}")
    for count in (30, 300):
        source = write_video(root / f"{count}.mp4", count, 180, 320)
        results[f"{count} frames of 320x180"] = command("upscale", source, "-o", root / f"out{count}.mp4")
    for side, suffix in (("a", "_SwinIR.png"), ("b", "x4_out.jpg")):
        (root / side).mkdir()
        for i in range(100_000):
            os.close(os.open(root / side / f"img{i:06}{suffix}", os.O_CREAT))
    results["pairing 100,000 names"] = {"seconds": round(timed(lambda: pairing.pair([root / "a", root / "b"])), 2)}
    return results


def interfaces(root):
    """Each command once, start-up included, at sizes that nothing was tuned to."""
    folders, small = write_pairs(root, 50, 601, 803), write_pairs(root / "small", 256, 33, 47)
    large, video = write_pairs(root / "large", 1, 4320, 7680, 1), write_video(root / "a.mp4", 50, 360, 640)
    other = shutil.copy(video, root / "b.mp4")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    runs = {
        "fuse, 256 of 47x33": ["fuse", *small],
        "fuse, 50 of 803x601": ["fuse", *folders],
        "fuse, 50 of 803x601, faces": ["fuse", *folders, "--faces", "struct"],
        "fuse, one 8K": ["fuse", *large],
        "fuse, 50 frames of 640x360": ["fuse", video, other],
        "upscale, 256 of 47x33": ["upscale", small[1]],
        "upscale, 50 of 803x601": ["upscale", folders[1]],
        "upscale, 50 frames of 640x360": ["upscale", video],
        "compare, 50 of 803x601": ["compare", folders[0], "--reference", folders[1]],
        "demo": ["demo"],
    }
    results = {name: command(*words, "-o", root / f"out{i}") for i, (name, words) in enumerate(runs.items())}
    return results | {
        "fuse, 50 of 803x601, two ranks": command("fuse", *folders, "-o", root / "ranks", launcher=torchrun),
        "eval, 50 of 803x601": command("eval", folders[0], "--reference", folders[1]),
        "--help": command("--help"),
    }


def main():
    parts, device = (
        {"speed": against_opencv, "scaling": scaling, "interfaces": interfaces},
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: all")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as root:
            results = parts[name](Path(root))
        print(*(f"{label:40} {row}" for label, row in results.items()), sep="\n", flush=True)
        common.save(f"jobs-{name}-{device}", results, device)


if __name__ == "__main__":
    main()
