"""One function for each command: call, print, and return the exit status."""

import sys
from argparse import Namespace
from contextlib import closing

import torch
from PIL import Image
from tqdm import tqdm

from torchfuse import _options
from torchfuse.fusion import Fuse, _gate
from torchfuse.jobs import demo as demo_job
from torchfuse.jobs import fuse as fuse_job
from torchfuse.media import downloads, files
from torchfuse.training import gate, scenes

Image.MAX_IMAGE_PIXELS = None  # media.images has its own limit


def demo(args: Namespace) -> int:
    picture = demo_job.run(args.output, _device(args))
    print(f"{demo_job.CAPTION}\nWrote {picture}")
    return 0


def fuse(args: Namespace) -> int:
    device = _device(args)
    items, problems = fuse_job.plan(args.struct, args.prc, args.output, args.mask, args.overwrite)
    faces = fuse_job.face_stage(args.faces, args.method, args.face_restorer, args.face_tile)
    module = Fuse(method=args.method, detail=args.detail, faces=faces, backend=args.backend, gate=args.gate)
    module(*torch.zeros(2, 0, 3, 1, 1, dtype=torch.uint8, device=device))  # what cannot load fails once, here
    for problem in problems:
        print(problem, file=sys.stderr)
    failed = 0
    with closing(fuse_job.run(items, module, device)) as outcomes:
        for failure in tqdm(outcomes, total=len(items), unit="image", disable=len(items) == 1):
            if failure:
                failed += 1
                tqdm.write(failure, sys.stderr)
    place = args.output if args.struct.is_dir() else items[0].output
    print(f"Fused {len(items) - failed} of {len(items) + len(problems)} into {place}")
    return 1 if failed or problems else 0


def train_gate(args: Namespace) -> int:
    if len(args.folders) % 3:
        raise ValueError(f"Folders come in threes, STRUCT PRC HR, but got {len(args.folders)}.")
    if args.output.suffix != ".safetensors":
        raise ValueError(f"{args.output} must end in .safetensors.")
    files.check_outputs([args.output], [], args.overwrite)
    device = _device(args)
    perceive = gate.load_perception(device)
    data = scenes.load([tuple(args.folders[i : i + 3]) for i in range(0, len(args.folders), 3)], args.seed)
    steps = args.steps or (_options.TUNING_STEPS if args.tune else _options.TRAINING_STEPS)
    start = _gate.load(_gate.SHIPPED) if args.tune else None
    with files.atomic(args.output) as scratch, tqdm(total=steps, unit="step") as progress:
        scratch.touch()  # an unwritable place fails before the work
        weights = gate.fit(data, perceive, device, steps=steps, seed=args.seed, start=start, on_step=progress.update)
        notes = {"seed": args.seed, "steps": steps, "pairs": len(data), "tuned": args.tune}
        scratch.write_bytes(_gate.serialise(weights, {name: str(value) for name, value in notes.items()}))
    print(f"Trained on {len(data)} pairs. Use it with: --gate {args.output}")
    return 0


def fetch(args: Namespace) -> int:
    print(downloads.detector())
    if args.fgresq:
        print(*downloads.fgresq(), sep="\n")
    return 0


def _device(args: Namespace) -> torch.device:
    name = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # a CPU build of torch asserts
        raise ValueError(f"--device {name} cannot be used ({str(error).splitlines()[0]}). Try --device cpu.") from error
