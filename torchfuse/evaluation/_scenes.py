"""Read the versions of each scene in several folders, a few scenes ahead."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
AHEAD = 4

PathLike = str | os.PathLike[str]


def as_paths(folders: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = [Path(folders)] if isinstance(folders, str | os.PathLike) else list(map(Path, folders))
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("Give at least one folder, and each only once.")
    return paths


def labels(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of their paths that tell the folders apart."""
    parts = [Path(os.path.abspath(folder)).parts for folder in folders]  # noqa: PTH100

    def label(mine: tuple[str, ...]) -> str:
        length = next(
            n for n in range(1, len(mine) + 1) if n == len(mine) or all(p[-n:] != mine[-n:] for p in parts if p != mine)
        )
        return Path(*mine[-length:]).as_posix()

    return list(map(label, parts))


def ahead(function: Callable[[T], R], values: Iterable[T]) -> Iterator[Future[R]]:
    """In order, and unlike ``Executor.map`` in bounded memory."""
    with ThreadPoolExecutor(AHEAD) as pool:
        pending: deque[Future[R]] = deque()
        for value in values:
            pending.append(pool.submit(function, value))
            if len(pending) > AHEAD:
                yield pending.popleft()
        yield from pending
