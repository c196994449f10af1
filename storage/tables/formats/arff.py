"""ARFF, the format of Weka and OpenML, in which @attribute lines name the columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.decoding import read_blocks
from labelwise.storage.tables.formats.parts import (
    Chunk,
    Part,
    Request,
    name_columns,
    rows_per_chunk,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[^,\s{{}}]+")


def is_arff(lines: Sequence[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line[:1] not in ("", "%")), "")
    return first.lower().startswith(("@relation", "@attribute"))


def open_arff(path: Path, name: str, encoding: str, request: Request) -> Part:
    def lines() -> Iterator[tuple[int, str]]:
        blocks = read_blocks(path, name, encoding, size=1 << 20)
        every = (line.strip() for block in blocks for line in block.decode().split("\n")[:-1])
        return ((at, line) for at, line in enumerate(every, 1) if line[:1] not in ("", "%"))

    declared: dict[int, re.Match[str]] = {}
    for start, line in lines():
        if line.lower().startswith("@data"):
            break
        if found := _ATTRIBUTE.fullmatch(line):
            declared[start] = found
    else:
        raise InputError(f"{name} is ARFF with no @data line. Copy or export it again.")
    names = name_columns(name, [_unquoted(each[1]) for each in declared.values()], request).columns
    levels = [_cells(each[2]) if each[2].startswith("{") else None for each in declared.values()]
    # What a sparse row leaves out is 0, or a nominal attribute's first level.
    defaults = [(listed or ["0"])[0] for listed in levels]

    def chunks() -> Iterator[Chunk]:
        data = ((at, line) for at, line in lines() if at > start)
        while some := list(islice(data, rows_per_chunk(len(names)))):
            rows = (_row(f"{name} line {at}", line, defaults) for at, line in some)
            text = (pa.array(cells, pa.string()) for cells in zip(*rows, strict=True))
            columns = [
                column.dictionary_encode() if listed else column
                for column, listed in zip(text, levels, strict=True)
            ]
            positions = np.array([at for at, _ in some])
            yield Chunk(pa.record_batch(columns, names=names), f"{name} line", positions)

    return Part(name, names, chunks)


def _unquoted(token: str) -> str:
    return re.sub(r"\\(['\"\\%])", r"\1", token[1:-1]) if token[0] in "'\"" else token


def _cells(line: str) -> list[str]:
    return [_unquoted(token) for token in _TOKEN.findall(line) if token[0] != "%"]


def _row(where: str, line: str, defaults: list[str]) -> list[str]:
    cells, width = _cells(line), len(defaults)
    if not line.startswith("{"):
        if len(cells) == width:
            return cells
    elif len(cells) % 2 == 0 and all(at.isdecimal() and int(at) < width for at in cells[::2]):
        given = dict(zip(map(int, cells[::2]), cells[1::2], strict=True))
        return [given.get(position, default) for position, default in enumerate(defaults)]
    raise InputError(
        f"{where} does not have one value for each of the {width} attributes. Write ? for a "
        "missing value, and put quotes around one that holds a space or a comma."
    )
