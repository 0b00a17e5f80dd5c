"""Match the images of several folders by relative path and stem, never by position."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchfuse.media.images import FORMATS


class Pairing(NamedTuple):
    matches: dict[str, tuple[Path, ...]]  # by relative path without extension: one file from each folder
    problems: list[str]  # one line for each name that is missing or ambiguous


def pair(folders: Sequence[Path], ignore: Path | None = None) -> Pairing:
    """Match by name. ``ignore``, such as the output folder, is not searched where it lies inside one."""
    skipped = {path.resolve() for path in [*folders, ignore] if path is not None}
    listings = [_list(folder, skipped) for folder in folders]
    matches, problems = {}, []
    for name in sorted(set().union(*listings)):
        found = [listing.get(name, []) for listing in listings]
        if twins := next((paths for paths in found if len(paths) > 1), None):
            problems.append(f"{' and '.join(map(str, twins))} share a name. Remove or rename one.")
        elif not all(found):
            present = next(paths[0] for paths in found if paths)
            problems.append(f"{present} has no image of the same name in {folders[found.index([])]}.")
        else:
            matches[name] = tuple(paths[0] for paths in found)
    if not matches:
        raise ValueError(
            f"No image name is in all of {', '.join(map(str, folders))}. Images pair by relative path and "
            f"name, whatever their extension. {problems[0]}"
        )
    return Pairing(matches, problems)


def _list(folder: Path, skipped: set[Path]) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")

    def fail(error: OSError) -> None:
        raise error

    images = defaultdict(list)
    for root, subfolders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(root)
        above = skipped | {parent.resolve() for parent in (here, *here.parents)}  # links can form loops
        subfolders[:] = [s for s in subfolders if not s.startswith(".") and (here / s).resolve() not in above]
        for file in sorted(files):
            path = here / file
            if path.suffix.lower() in FORMATS and not file.startswith("."):
                name = (here.relative_to(folder) / path.stem).as_posix()
                images[unicodedata.normalize("NFC", name)].append(path)  # macOS stores names decomposed
    if not images:
        raise ValueError(f"{folder} holds no images ({', '.join(FORMATS)}).")
    return images
