"""Write files without losing any."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".torchfuse-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse, before any work, to replace an input, or any other file without ``overwrite``."""
    existing = [path for path in outputs if path.exists()]
    if not existing:
        return
    protected = {_identity(path.stat()) for path in inputs}
    for path in existing:
        if _identity(path.stat()) in protected:
            raise ValueError(f"{path} is an input, and is never overwritten. Choose another -o.")
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Give -o a file name.")
    if not overwrite:
        others = f" (and {len(existing) - 1} more)" if len(existing) > 1 else ""
        raise FileExistsError(f"{existing[0]}{others} already exists. Choose another -o, or pass --overwrite.")


def _identity(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_dev, stat.st_ino
