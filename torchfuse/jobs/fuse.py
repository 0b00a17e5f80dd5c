"""Fuse two images or two folders."""

import os
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torchfuse._contract import FULL_SCALE
from torchfuse._pixels import luma
from torchfuse.faces import GFPGAN, FaceCorrection, detect_faces
from torchfuse.fusion import Fuse, _faces
from torchfuse.media import files, images, pairing

WORKERS = min((os.cpu_count() or 1) + 1, 8)  # each holds one pair in memory


class Item(NamedTuple):
    struct: Path
    prc: Path
    mask: Path | None
    output: Path


class Plan(NamedTuple):
    items: list[Item]
    problems: list[str]  # names that could not be paired


def plan(struct: Path, prc: Path, output: Path, mask: Path | None = None, overwrite: bool = False) -> Plan:
    """Decide every output, and refuse now what would lose a file. A mask is one image, or a folder of them."""
    for path in (struct, prc, mask):
        if path is not None and not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
    if struct.is_dir() != prc.is_dir():
        raise ValueError(f"One of {struct} and {prc} is a folder. Give two images or two folders.")
    mask_folders = [mask] if mask is not None and mask.is_dir() else []
    if struct.is_dir():
        folders = [struct, prc, *mask_folders]
        if output.is_file():
            raise ValueError(f"{output} is a file. Two folders need a folder for -o.")
        if output.exists() and any(output.samefile(folder) for folder in folders):
            raise ValueError(f"{output} is an input, and is never written to. Choose another -o.")
        matches, problems = pairing.pair(folders, ignore=output)
        items = [
            Item(paths[0], paths[1], paths[2] if mask_folders else mask, output / f"{name}.png")
            for name, paths in matches.items()
        ]
    else:
        if mask_folders:
            raise ValueError(f"{mask} is a folder. Two images need one image for --mask.")
        if output.is_dir() or not output.suffix:
            output = output / f"{struct.stem}.png"
        images.format_of(output)
        items, problems = [Item(struct, prc, mask, output)], []
    inputs = (path for item in items for path in item[:3] if path is not None)
    files.check_outputs((item.output for item in items), inputs, overwrite)
    return Plan(items, problems)


def face_stage(faces: str, method: str, restorer: Path | None, tile: int | None) -> FaceCorrection | str:
    """The ``faces`` option for files, where every face gets a slot. As in the paper, a restorer replaces "auto"."""
    if restorer is not None and faces == "struct":
        raise ValueError("--faces struct would discard what --face-restorer makes. Leave one out.")
    named = _faces.resolve("off" if restorer is not None and faces == "auto" else faces, method)
    if named is None and restorer is None:
        if tile is not None:
            raise ValueError("--face-tile needs a face stage. Add --faces struct, --faces fgresq or --face-restorer.")
        return "off"
    detector = partial(detect_faces, slots=None, tile=tile, value_range=(0, 1))
    return FaceCorrection(detector, named.scorer if named else None, GFPGAN(restorer) if restorer else None)


def run(items: Sequence[Item], fuse: Fuse, device: torch.device) -> Generator[str | None]:
    """Yield for each item None, or why it failed. Files are read and written while another pair is fused."""
    one_at_a_time = threading.Lock()

    def work(item: Item) -> str | None:
        try:
            (struct, prc), profile = images.read_together([item.struct, item.prc])
            mask = None if item.mask is None else _read_mask(item.mask, struct).to(device)
            with one_at_a_time, torch.inference_mode():
                result = fuse(struct.to(device), prc.to(device), mask).cpu()
            images.write(item.output, images.Picture(result, profile))
        except (OSError, ValueError, torch.OutOfMemoryError) as error:
            return f"{item.output} was not made. {error}"
        return None

    with ThreadPoolExecutor(WORKERS) as pool:
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)


def _read_mask(path: Path, like: Tensor) -> Tensor:
    """White pins, and black or transparent does not."""
    pixels = images.read(path).pixels
    if pixels.shape[1:] != like.shape[1:]:
        raise ValueError(
            f"The mask {path} is {pixels.shape[2]}x{pixels.shape[1]}, and the images are "
            f"{like.shape[2]}x{like.shape[1]}. Give it their size."
        )
    unit = pixels[None].float() / FULL_SCALE[pixels.dtype]
    return luma(unit[:, :3]) * unit[:, 3:].prod(1, keepdim=True)
