"""Write files without losing any."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic(path: Path, on_whole: Callable[[BinaryIO], object] | None = None) -> Iterator[BinaryIO]:
    """Yield a file that becomes ``path`` only once it is whole, and ``on_whole`` has seen it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".torchfuse-{uuid.uuid4().hex}.part")
    try:
        nameless = _nameless(path.parent)
        with nameless or scratch.open("x+b") as file:
            yield file
            file.flush()
            if on_whole:
                on_whole(file)
            if nameless:  # giving a descriptor makes Python follow the link
                os.link(f"/proc/self/fd/{file.fileno()}", scratch, src_dir_fd=file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _nameless(folder: Path) -> BinaryIO | None:
    """Where Linux can, a file with no name yet, which not even a kill leaves behind."""
    with suppress(AttributeError, OSError):
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    return None


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)


def digest(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return digest(file)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path], replaceable: Callable[[Path], bool]) -> None:
    """Refuse, before any work, to replace an input, or any other file that is not replaceable."""
    existing = [path for path in outputs if path.exists()]
    if not existing:
        return
    protected = {_identity(path.stat()) for path in inputs if path.exists()}
    for path in existing:
        if _identity(path.stat()) in protected:
            raise ValueError(f"{path} is an input, and is never overwritten. Choose another -o.")
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Give -o a file name.")
    if kept := [path for path in existing if not replaceable(path)]:
        others = f" (and {len(kept) - 1} more)" if len(kept) > 1 else ""
        raise FileExistsError(f"{kept[0]}{others} already exists. Choose another -o, or pass --overwrite.")


def _identity(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_dev, stat.st_ino
