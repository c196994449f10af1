"""The label ledger: an append-only file of checksummed JSON lines, synced on every write."""

import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, Field, FiniteFloat

from labelwise.storage.records import FORMAT, DamagedError, check_format, sync_folder

Cell = float | str | None


class Entry(BaseModel, frozen=True):
    """One event. A later label for the same row and target is a correction.

    `row` is a pool position, or None for a label outside the pool, which carries its `inputs`.
    """

    kind: Literal["label", "failed", "reopened"]
    row: int | None
    row_id: str
    source: str
    values: dict[str, FiniteFloat] = {}
    error: str | None = None
    inputs: dict[str, Cell] | None = None
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass
class Labels:
    """The ledger's entries, and where they leave each row."""

    entries: list[Entry] = field(default_factory=list)
    values: dict[int, dict[str, float]] = field(default_factory=dict)
    outside: dict[str, Entry] = field(default_factory=dict)
    failed: dict[int, Entry] = field(default_factory=dict)

    def apply(self, entry: Entry) -> None:
        self.entries.append(entry)
        if entry.row is None:
            self.outside[entry.row_id] = entry
        elif entry.kind == "label":
            self.values.setdefault(entry.row, {}).update(entry.values)
            self.failed.pop(entry.row, None)
        elif entry.kind == "failed":
            self.failed[entry.row] = entry
        else:
            self.failed.pop(entry.row, None)

    def labelled(self, targets: Iterable[str]) -> set[int]:
        """The pool rows that have a label for at least one of `targets`."""
        wanted = set(targets)
        return {row for row, values in self.values.items() if not wanted.isdisjoint(values)}


class Ledger:
    """Any number of processes may read and append at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = FileLock(path.with_suffix(".lock"))
        self._labels = Labels()
        self._offset = 0
        self._lines = 0

    def read(self) -> Labels:
        """Catch up with the file. The result is updated in place by later reads and appends."""
        *lines, unfinished = self._unread().split(b"\n")
        for line in lines:
            if line.strip():
                entry = self._decode(line)
                if entry is None:
                    raise DamagedError(
                        f"{self.path} line {self._lines + 1} fails its checksum. Nothing was "
                        "changed. Restore the file from a backup, or move that line out of it "
                        "and give its label again with `labelwise label`."
                    )
                self._labels.apply(entry)
            self._offset += len(line) + 1
            self._lines += 1
        if unfinished and (entry := self._decode(unfinished)):
            # Whole but for its newline, as an editor may leave it.
            self._labels.apply(entry)
            self._offset += len(unfinished)
        return self._labels

    def append(self, entries: Iterable[Entry]) -> None:
        """When this returns, the entries are on disk."""
        lines = b"".join(_encode(entry) for entry in entries)
        if not lines:
            return
        with self.lock:
            self.read()
            with self.path.open("ab+") as file:
                if torn := self._unread():
                    # A write cut short was never acknowledged; keep it aside all the same.
                    with self.path.with_suffix(".torn").open("ab") as aside:
                        aside.write(torn + b"\n")
                    file.truncate(self._offset)
                if self._offset and os.pread(file.fileno(), 1, self._offset - 1) != b"\n":
                    file.write(b"\n")
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
            if not self._offset:
                sync_folder(self.path.parent)
            self.read()

    def _unread(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                return file.read()
        except FileNotFoundError:
            return b""

    def _decode(self, line: bytes) -> Entry | None:
        try:
            content = json.loads(line)
            checksum = content.pop("crc32")
        except (ValueError, KeyError, AttributeError, TypeError):
            return None
        check_format(content.get("format", FORMAT), self.path)
        return Entry.model_validate(content) if checksum == _checksum(content) else None


def _checksum(content: dict[str, object]) -> int:
    return zlib.crc32(json.dumps(content).encode())


def _encode(entry: Entry) -> bytes:
    content = {"format": FORMAT, **entry.model_dump()}
    content = {name: value for name, value in content.items() if value is not None or name == "row"}
    return json.dumps({**content, "crc32": _checksum(content)}).encode() + b"\n"
