"""Which tab holds which row, so that two tabs or two people never get the same one."""

import fcntl
import time
from collections.abc import Iterable
from pathlib import Path

# A browser lets a tab in the background call in only once a minute.
_LEASE_SECONDS = 180.0


class Claims:
    """A claim locks one byte of a file: other servers on the study see it, and it dies with us."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a")
        self._rows: dict[str, int] = {}
        self._heard: dict[str, float] = {}

    def claim(self, tab: str, rows: Iterable[int]) -> int | None:
        """The first of `rows` that no other tab holds. The tab gives up any other."""
        now = time.monotonic()
        for silent in [each for each in self._rows if now - self._heard[each] > _LEASE_SECONDS]:
            self.release(silent)
        own, taken = self._rows.get(tab), set(self._rows.values())
        free = (row for row in rows if row == own or (row not in taken and self._lock(row)))
        row = next(free, None)
        if row != own:
            self.release(tab)
        if row is not None:
            self._rows[tab], self._heard[tab] = row, now
        return row

    def release(self, tab: str) -> None:
        if (row := self._rows.pop(tab, None)) is not None:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, row)
            del self._heard[tab]

    def _lock(self, row: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, row)
        except (BlockingIOError, PermissionError):
            return False
        return True
