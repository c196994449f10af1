"""What a person sees of a row: its cells as they were written, and the pictures that they name."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from labelwise.storage.pool.stored import Pool
from labelwise.tasks.runtime.compute import Compute

# No SVG, which can hold scripts.
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".avif")
_MOST_COLUMNS = 200


class Field(BaseModel):
    name: str
    text: str
    is_picture: bool = False
    remark: str | None = None


class Rows:
    def __init__(self, pool: Pool, columns: Sequence[str], pictures: Path) -> None:
        self.pool, self._columns, self._pictures = pool, columns, pictures.resolve()
        self._cells: dict[int, dict[str, str]] = {}

    def fetch(self, rows: Sequence[int]) -> None:
        """Many rows cost hardly more to read than one."""
        if new := sorted(set(rows) - self._cells.keys()):
            positions = np.array(new, dtype=np.int64)
            described = self.pool.describe(positions, Compute().gather(self.pool.array, positions))
            for row, (text, _) in zip(new, described, strict=True):
                shown = [name for name in self._columns if name in text][:_MOST_COLUMNS]
                self._cells[row] = {name: text[name] for name in shown}

    def fields(self, row: int) -> list[Field]:
        self.fetch([row])
        return [self._field(name, text) for name, text in self._cells[row].items()]

    def gist(self, row: int) -> str:
        """Enough of the row to know it by in a list."""
        return " · ".join(filter(None, self._cells[row].values()))[:120]

    def picture(self, text: str) -> Path | None:
        """The file that a cell names, if it is a picture that really lies under the folder."""
        with suppress(OSError, ValueError, RuntimeError):
            path = (self._pictures / text.strip().replace("\\", "/")).resolve()
            is_allowed = path.suffix.lower() in _PICTURES and path.is_relative_to(self._pictures)
            return path if is_allowed and path.is_file() else None
        return None

    def _field(self, name: str, text: str) -> Field:
        if not text.strip().lower().endswith(_PICTURES) or "://" in text:
            return Field(name=name, text=text)
        if self.picture(text):
            return Field(name=name, text=text, is_picture=True)
        remark = f"This picture is not under {self._pictures}. Name its folder with --pictures."
        return Field(name=name, text=text, remark=remark)
