"""One function for each command: call, print, and return the exit status. Each imports only what it needs."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

import torchfuse
from torchfuse import _options
from torchfuse.media import files

if TYPE_CHECKING:
    from torchfuse.jobs import Report


def demo(output: Path, device: str | None) -> int:
    from torchfuse._backends import choose_device
    from torchfuse.jobs import demo

    picture, page = demo.run(output, choose_device(device))
    print(f"{demo.CAPTION}\nWrote {picture}\nOpen {page} in a browser to compare.")
    return 0


def fuse(**options: Any) -> int:
    return _summary("Fused", torchfuse.fuse_files(**options, shard=_under_torchrun(), progress=True))


def upscale(**options: Any) -> int:
    return _summary("Upscaled", torchfuse.upscale_files(**options, shard=_under_torchrun(), progress=True))


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _summary(verb: str, report: "Report") -> int:
    if _under_torchrun() and os.environ["RANK"] != "0":
        return 0  # a failing rank would have torchrun end rank 0 before it has printed
    if any(report.suffixes):
        print(f"Paired names without the suffixes {', '.join(map(repr, report.suffixes))}")
    done = report.made + report.skipped
    skipped = f"; {report.skipped} up to date already" if report.skipped else ""
    print(f"{verb} {done} of {done + len(report.failures)} into {report.output} in {report.seconds:.1f} s{skipped}")
    return 1 if report.failures else 0


def eval(output: Path | None = None, format: str | None = None, overwrite: bool = False, **options: Any) -> int:
    from torchfuse.evaluation import tables
    from torchfuse.media import images

    style = format or _options.TABLE_FORMATS.get(output.suffix.lower() if output else ".txt")
    if style is None:
        raise ValueError(
            f"{output} needs one of these extensions: {', '.join(_options.TABLE_FORMATS)}. Or pass --format."
        )
    files.check_outputs([output] if output else [], [], lambda _: overwrite)
    if output is not None and output.suffix.lower() in images.FORMATS:
        raise ValueError(f"{output} is an image's name. Choose another -o.")
    scores = torchfuse.evaluate(**options, progress=sys.stderr.isatty())
    text = tables.render(scores, style)
    if output is None:
        print(text, end="")
    else:  # Excel reads a CSV as UTF-8 only after a byte order mark
        files.write_bytes(output, text.encode("utf-8-sig" if style == "csv" else "utf-8"))
        print(f"Wrote the scores of {len(scores.images)} scenes to {output}")
    return _report(scores.failures)


def compare(**options: Any) -> int:
    page = torchfuse.compare(**options, progress=sys.stderr.isatty())
    print(f"Wrote {page.scenes} scenes. Open {page.path} in a browser.")
    return _report(page.failures)


def _report(failures: Sequence[str]) -> int:
    for line in failures:
        print(line, file=sys.stderr)
    return 1 if failures else 0


def profile(trace: Path | None = None, overwrite: bool = False, **options: Any) -> int:
    from torchfuse.evaluation import profiling
    from torchfuse.jobs import profile

    figures_path, figures, events = options.pop("json", None), [], []
    files.check_outputs(filter(None, [figures_path, trace]), [], lambda _: overwrite)
    for case in profile.cases(**options):
        found, traced = profiling.measure(case)
        print(profiling.describe(found))
        figures.append(found)
        events += traced
    for path, content in ((figures_path, figures), (trace, {"traceEvents": events})):
        if path is not None:
            files.write_bytes(path, json.dumps(content, indent=1).encode())
    return 0


def train_gate(
    folders: list[Path], output: Path, tune: bool, steps: int | None, seed: int, overwrite: bool, device: str | None
) -> int:
    from torchfuse._backends import choose_device
    from torchfuse.fusion import _gate
    from torchfuse.training import gate, scenes

    if len(folders) % 3:
        raise ValueError(f"Folders come in threes, STRUCT PRC HR, but got {len(folders)}.")
    _check_weights_path(output, overwrite)
    place = choose_device(device)
    perceive = gate.load_perception(place)
    data = scenes.load(list(zip(folders[::3], folders[1::3], folders[2::3], strict=True)), seed)
    steps = steps or (_options.TUNING_STEPS if tune else _options.TRAINING_STEPS)
    start = _gate.load(_gate.SHIPPED) if tune else None
    with files.atomic(output) as file, tqdm(total=steps, unit="step") as progress:
        weights = gate.fit(data, perceive, place, steps=steps, seed=seed, start=start, on_step=progress.update)
        notes = {"seed": seed, "steps": steps, "pairs": len(data), "tuned": tune}
        file.write(_gate.serialise(weights, {name: str(value) for name, value in notes.items()}))
    print(f"Trained on {len(data)} pairs. Use it with: --gate {output}")
    return 0


def train_patches(folder: Path, output: Path, pairs: int, tiles: int, seed: int, overwrite: bool) -> int:
    from torchfuse._extras import require
    from torchfuse.training import crops, patches
    from torchfuse.upscaling import _patches

    _check_weights_path(output, overwrite)
    require("av", "Training patches")
    photos = crops.load(folder)
    with files.atomic(output) as file, tqdm(total=patches.STAGES, unit="part") as progress:
        found = patches.fit(photos, pairs, tiles, seed, progress.update)
        file.write(_patches.serialise(found, {"seed": str(seed), "images": str(len(photos)), "tiles": str(tiles)}))
    print(f"Built the tables and {len(found.keys)} patch pairs. Use them with: --patches {output}")
    return 0


def _check_weights_path(path: Path, overwrite: bool) -> None:
    if path.suffix != ".safetensors":
        raise ValueError(f"{path} must end in .safetensors.")
    files.check_outputs([path], [], lambda _: overwrite)


def fetch(fgresq: bool) -> int:
    from torchfuse.media import downloads

    print(downloads.detector())
    if fgresq:
        print(*downloads.fgresq(), sep="\n")
    return 0
