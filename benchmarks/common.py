"""The reference data, and the record that every result file starts with."""

import datetime
import importlib.util
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch

from torchfuse.media import images, pairing

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
SHARED = ROOT.parent / "shared"
FUSION = SHARED / "data" / "fusion"
MODELS = ("swinir", "pft-tsd")


class Pair(NamedTuple):
    model: str
    scene: str
    struct: torch.Tensor  # uint8 (1, 3, H, W), as the rest
    prc: torch.Tensor
    truth: torch.Tensor


def read_pairs(folder, truth):
    """The pairs in folder/struct and folder/prc."""
    matches = pairing.pair([folder / "struct", folder / "prc", truth]).matches
    return [
        Pair(folder.name, name, *(x[None] for x in images.read_together(paths)[0])) for name, paths in matches.items()
    ]


def reference_pairs():
    return [pair for model in MODELS for pair in read_pairs(FUSION / model, FUSION / "hr")]


def authors_output(pair):
    return images.read(FUSION / pair.model / "our2" / f"{pair.scene}.png").pixels[None]


def scorer():
    """The reference data's own PSNR, SSIM, LPIPS and DISTS, which share no code with torchfuse."""
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("score", SHARED / "tools" / "score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def mean_scores(pairs, make, metrics):
    """Means of each metric of ``make(pair)``, rounded to 8 bits as a saved file would be."""
    rows = []
    with torch.no_grad():
        for pair in pairs:
            result = as_unit(make(pair))
            rows.append([metric(result, pair.truth / 255).item() for metric in metrics])
    return {
        metric.__name__: round(v, 4) for metric, v in zip(metrics, torch.tensor(rows).mean(0).tolist(), strict=True)
    }


def as_unit(result):
    return ((result.clamp(0, 1) * 255).round() if result.is_floating_point() else result) / 255


def save(name, results, device="cpu"):
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    record = {
        "date": datetime.date.today().isoformat(),
        "commit": commit.stdout.strip(),
        "torch": torch.__version__,
        "cpu": f"{model[1] if model else platform.processor()}, {torch.get_num_threads()} threads",
        "gpu": torch.cuda.get_device_name(device) if torch.device(device).type == "cuda" else None,
        "results": results,
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")


def load(name):
    return json.loads((RESULTS / f"{name}.json").read_text())["results"]
