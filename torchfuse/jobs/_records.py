"""Remember what made each output, so that a job can resume and knows its own files.

Each output has one small JSON file in a hidden folder beside it. Nothing is shared, so any number of processes can
write at once.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from torchfuse.jobs._task import Item
from torchfuse.media import files

FOLDER, FORMAT, VERSION = ".torchfuse", "torchfuse.resume", 1

Entry = dict[str, Any]


class Records:
    def __init__(self, settings: dict[str, object], overwrite: bool) -> None:
        self.settings, self.overwrite = settings, overwrite

    def recipe(self, item: Item) -> str:
        """It changes with a setting or an input. Take it before reading the inputs.

        A file's change time catches a replacement that kept the size and the modification time.
        """
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in (path.stat() for path in item.inputs)]
        return hashlib.sha256(json.dumps([self.settings, _relative(item), stamps], sort_keys=True).encode()).hexdigest()

    def is_current(self, item: Item) -> bool:
        entries = self._entries(item)
        return bool(entries) and all(map(Path.exists, item.inputs)) and entries[0]["recipe"] == self.recipe(item)

    def may_replace(self, item: Item) -> bool:
        return self.overwrite or not item.output.exists() or bool(self._entries(item))

    @contextmanager
    def writing(self, item: Item, recipe: str) -> Iterator[BinaryIO]:
        """The record goes first and keeps the entry of the old file, so it is true wherever the job stops."""

        def record(file: BinaryIO) -> None:
            if not self.may_replace(item):
                raise FileExistsError("Another program has written it since this job began.")
            stat = os.fstat(file.fileno())
            made = {"bytes": stat.st_size, "modified": stat.st_mtime_ns, "sha256": files.digest(file)}
            entries = [{"sources": _sources(item), "recipe": recipe, **made}, *self._entries(item)[:1]]
            text = json.dumps({"format": FORMAT, "version": VERSION, "entries": entries})
            files.write_bytes(_place(item.output), text.encode())

        with files.atomic(item.output, record) as file:
            yield file

    def _entries(self, item: Item) -> Sequence[Entry]:
        """Those that describe the file that is there, as made from this item's main input. Newest first."""
        try:
            stat, record = item.output.stat(), json.loads(_place(item.output).read_bytes())
            version, entries = record["version"], record.get("entries")
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            return []
        if version != VERSION:
            raise ValueError(f"{_place(item.output)} is a resume record of version {version}. Upgrade torchfuse.")
        return [
            entry
            for entry in entries
            if (entry["sources"], entry["bytes"]) == (_sources(item), stat.st_size)
            and (entry["modified"] == stat.st_mtime_ns or entry["sha256"] == files.digest_of(item.output))
        ]


def _place(output: Path) -> Path:
    # By hash, because a name of the longest length has no room for an extension.
    return output.parent / FOLDER / f"{hashlib.sha256(os.fsencode(output.name)).hexdigest()[:32]}.json"


def _sources(item: Item) -> list[str]:
    """What makes it the same job: the inputs other than a mask, without extension."""
    return [os.path.splitext(path)[0] for path in _relative(item)[:2]]  # noqa: PTH122


def _relative(item: Item) -> list[str]:
    folder, paths = item.output.parent.resolve(), [path.parent.resolve() / path.name for path in item.inputs]
    return [os.path.relpath(path, folder) if path.anchor == folder.anchor else str(path) for path in paths]
