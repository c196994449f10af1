"""The label ledger: an append-only file of checksummed JSON lines, synced on every write."""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from labelwise.storage.records import FORMAT, DamagedError, Tally, check_format, sync, sync_folder
from labelwise.storage.study.entries import Cell, Entry, Labels

__all__ = ["Cell", "Entry", "Labels", "Ledger"]


class Ledger:
    """Any number of processes may read and append at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = FileLock(path.with_suffix(".lock"))
        self.tally = Tally(path.with_suffix(".count"))
        self._labels = Labels()
        self._offset = 0
        self._lines = 0

    def read(self) -> Labels:
        """Catch up with the file. The result is updated in place by later reads and appends."""
        expected = self.tally.read()
        if self._offset and (not self.path.exists() or self.path.stat().st_size < self._offset):
            self._labels, self._offset, self._lines = Labels(), 0, 0
        *lines, unfinished = self._unread().split(b"\n")
        for line in lines:
            if line.strip():
                entry = self._decode(line)
                if entry is None:
                    raise DamagedError(
                        f"{self.path} line {self._lines + 1} fails its checksum. Nothing was "
                        "changed. Restore the file from a backup; or move that line out of it, "
                        f"delete {self.tally.path.name}, and give the line's label again with "
                        "`labelwise label`."
                    )
                self._labels.apply(entry)
            self._offset += len(line) + 1
            self._lines += 1
        if unfinished and (entry := self._decode(unfinished)):
            # Whole but for its newline, as an editor may leave it.
            self._labels.apply(entry)
            self._offset += len(unfinished)
            unfinished = b""
        # A disk that only pretends to sync may tear the last line, which is no reason to stop.
        if (found := len(self._labels.entries)) + bool(unfinished) < expected:
            raise self.shortened(f"holds {found:,} of its {expected:,} entries")
        return self._labels

    def shortened(self, finding: str) -> DamagedError:
        return DamagedError(
            f"{self.path} {finding if self.path.exists() else 'is missing'}, so labels have been "
            "lost from it. Nothing was changed. Restore it from a backup. To go on without those "
            f"labels, and ask for them again, delete {self.tally.path.name} and model.npz."
        )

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
                sync(file.fileno())
            if not self._offset:
                sync_folder(self.path.parent)
            self.tally.write(len(self.read().entries))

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
