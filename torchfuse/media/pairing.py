"""Match the files of several folders by relative path and stem, never by position."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from torchfuse.media.images import FORMATS

Listing = dict[str, list[Path]]  # by relative path, without the extension of an image

# Where a suffix may start: at a separator, at a letter after a digit, at a capital after a small letter, or at "x4".
_SUFFIX_START = re.compile(r"(?<=.)(?=[-_. (\[@])|(?<=\d)(?=[^\W\d_])|(?<=[a-z])(?=[A-Z])|(?<=.)(?=[xX]\d)")
_NUMBERED = re.compile(r"[-_. (\[@]+\d")


class Pairing(NamedTuple):
    matches: dict[str, tuple[Path, ...]]  # by the name that they share: one file from each folder
    problems: list[str]  # one line for each name that is missing or ambiguous
    suffixes: list[str]  # what was taken off the names in each folder


def pair(
    folders: Sequence[Path],
    ignore: Path | None = None,
    suffixes: Sequence[str | None] = (),
    extensions: Collection[str] = FORMATS,
) -> Pairing:
    """Match by name. ``ignore``, such as the output folder, is not searched where it lies inside one.

    A folder whose suffix is not given loses the one that most of its names share, if that matches more of them.
    """
    skipped = {path.resolve() for path in [*folders, ignore] if path is not None}
    listings = [_list(folder, skipped, extensions) for folder in folders]
    chosen = _choose_suffixes(listings, [*suffixes, *[None] * (len(folders) - len(suffixes))])
    listings = [_without(listing, suffix) for listing, suffix in zip(listings, chosen, strict=True)]
    matches, problems = {}, []
    for name in sorted(set().union(*listings)):
        found = [listing.get(name, []) for listing in listings]
        if twins := next((paths for paths in found if len(paths) > 1), None):
            problems.append(f"{' and '.join(map(str, twins))} share a name, and so one result. Remove or rename one.")
        elif not all(found):
            present = next(paths[0] for paths in found if paths)
            problems.append(f"{present} has no image of the same name in {folders[found.index([])]}.")
        else:
            matches[name] = tuple(paths[0] for paths in found)
    if not matches and len(folders) > 1:
        raise ValueError(
            f"No image name is in all of {', '.join(map(str, folders))}. Images pair by relative path and name, "
            f"whatever their extension, and without a suffix that their folder shares. {problems[0]}"
        )
    return Pairing(matches, problems, chosen)


def images_in(folder: Path) -> list[Path]:
    return sorted(path for paths in _list(folder, set(), FORMATS).values() for path in paths)


def _choose_suffixes(listings: list[Listing], given: list[str | None]) -> list[str]:
    """Those that match the most names with the first folder's, and among them the shortest."""
    if all(suffix is None for suffix in given) and all(listing.keys() == listings[0].keys() for listing in listings):
        return [""] * len(listings)
    options = [
        {
            suffix: {_cut(name, suffix) for name in listing}
            for suffix in (_shared(listing) if fixed is None else [fixed])
        }
        for listing, fixed in zip(listings, given, strict=True)
    ]

    def best_with(first: str) -> tuple[int, list[str]]:
        counts = [{suffix: len(options[0][first] & names) for suffix, names in other.items()} for other in options[1:]]
        return sum(max(count.values()) for count in counts), [first, *(max(c, key=c.__getitem__) for c in counts)]

    return max(map(best_with, options[0]), key=lambda found: found[0])[1]


def _shared(listing: Listing) -> list[str]:
    """The endings of more than half of the names, shortest first."""
    stems = [name.rpartition("/")[2] for name in listing]
    counts = Counter(stem[found.start() :] for stem in stems for found in _SUFFIX_START.finditer(stem))
    # With one name, an ending such as "_002" is more likely what tells it from other scenes.
    lone = len(set(stems)) == 1
    shared = [end for end, count in counts.items() if 2 * count > len(stems) and not (lone and _NUMBERED.match(end))]
    return ["", *sorted(shared, key=len)]


def _cut(name: str, suffix: str) -> str:
    shorter = name.removesuffix(unicodedata.normalize("NFC", suffix))
    return shorter if shorter.rpartition("/")[2] else name


def _without(listing: Listing, suffix: str) -> Listing:
    renamed: Listing = defaultdict(list)
    for name, paths in listing.items():
        renamed[_cut(name, suffix)] += paths
    return renamed


def _list(folder: Path, skipped: set[Path], extensions: Collection[str]) -> Listing:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")

    def fail(error: OSError) -> None:
        raise error

    images = defaultdict(list)
    for root, subfolders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(root)
        inside = here.relative_to(folder)
        above = skipped | {(folder / parent).resolve() for parent in (inside, *inside.parents)}  # links can form loops
        subfolders[:] = [s for s in subfolders if not s.startswith(".") and (here / s).resolve() not in above]
        prefix = "".join(f"{part}/" for part in inside.parts)
        for file in sorted(files):
            stem, _, extension = file.rpartition(".")
            if stem and f".{extension.lower()}" in extensions and not file.startswith("."):
                name = prefix + (stem if f".{extension.lower()}" in FORMATS else file)
                images[unicodedata.normalize("NFC", name)].append(here / file)  # macOS decomposes names
    if not images:
        raise ValueError(f"{folder} holds no images ({', '.join(extensions)}).")
    return images
