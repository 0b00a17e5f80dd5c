"""Name the stages of a call, for ``torchfuse profile``. Unless it is watching, a name costs nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

watcher: Callable[[str], AbstractContextManager[object]] | None = None


def stage(name: str) -> AbstractContextManager[object]:
    return nullcontext() if watcher is None else watcher(name)
