"""Opening a file, a folder of files or a data frame as a table."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.tables.formats.delimited import open_delimited
from labelwise.storage.tables.formats.parts import Chunk, Part, Request
from labelwise.storage.tables.formats.typed import open_frame, open_npy, open_parquet
from labelwise.storage.tables.formats.workbook import open_workbook
from labelwise.storage.tables.names import ColumnIndex
from labelwise.storage.tables.table import Table
from labelwise.storage.tables.values.options import DETECT, ReadOptions

_TABLE_NAME = re.compile(
    r"(?!readme|licen[cs]e).*\.((csv|tsv|tab|dat|data|txt|arff)(\.(gz|bz2|xz))?|xls[xmb]?|ods|"
    r"parquet|pq|npy)",
    re.IGNORECASE,
)
_HIDDEN = (".", "_", "~$")


def open_table(
    path: str | os.PathLike[str],
    options: ReadOptions = DETECT,
    *,
    expect: Sequence[str] = (),
    first_files: Sequence[str] = (),
) -> Table:
    """Open a file or a folder. `expect` names columns that help to find the header.

    A folder's files are read in natural order, after those in `first_files` (relative names).
    """
    path, request = Path(path), Request(options, expect)
    if path.is_dir():
        return _open_folder(path, request, first_files)
    return open_file(path, request)


def frame_table(data: object, options: ReadOptions = DETECT) -> Table:
    """A data frame, anything else that Arrow takes as a table, or an array of rows."""
    request = Request(options)
    part = open_frame(data, request)
    return Table(part.name, part, request, files=[])


def open_file(path: Path, request: Request) -> Table:
    return Table(path.name, _open_part(path, path.name, request), request, files=[path])


def _magic(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Save the table to a file first.")
        with path.open("rb") as stream:
            return stream.read(8)
    except FileNotFoundError:
        beside = [file.name for file in path.parent.glob("*") if _TABLE_NAME.fullmatch(file.name)]
        remedy = suggest(path.name, beside) if beside else "Check the path."
        raise InputError(f"{path} does not exist. {remedy}") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from error


def _open_part(path: Path, name: str, request: Request) -> Part:
    """The content decides the format, since many a .xls export is really text."""
    magic = _magic(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_workbook(path, name, request)
    suffix = path.suffix.lower() if magic else ""
    if (magic.startswith(b"PAR1") and b"\x15" in magic) or suffix in (".parquet", ".pq"):
        return open_parquet(path, name, request)
    if magic.startswith(b"\x93NUMPY") or suffix == ".npy":
        return open_npy(path, name, request)
    return open_delimited(path, name, request)


def _natural(relative: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", relative.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], relative


def _list_folder(folder: Path, request: Request) -> list[str]:
    tables: list[str] = []
    others: list[str] = []
    for parent, children, files in os.walk(folder):
        children[:] = [child for child in children if "=" in child or not child.startswith(_HIDDEN)]
        for file in files:
            path = Path(parent, file)
            if file.startswith(_HIDDEN) or file.endswith(".lock") or not path.is_file():
                continue
            named = _TABLE_NAME.fullmatch(file) is not None
            is_table = named or (not path.suffix and _magic(path).startswith(b"PAR1"))
            relative = path.relative_to(folder).as_posix()
            (tables if is_table and path.stat().st_size else others).append(relative)
    if others:
        request.notify(
            f"{folder.name}: skipped {len(others)} file(s) holding no table, like {min(others)}."
        )
    return sorted(tables, key=_natural)


def _open_folder(folder: Path, request: Request, first_files: Sequence[str]) -> Table:
    name = folder.resolve().name
    found = _list_folder(folder, request)
    if gone := sorted(set(first_files) - set(found)):
        raise InputError(f"{name} no longer holds {gone[0]}, which was read before. Put it back.")
    if not found:
        raise InputError(f"The folder {folder} holds no CSV, Excel, Parquet or .npy file.")
    order = list(dict.fromkeys([*first_files, *found]))

    def opened(relative: str, asked: Request) -> Part:
        return _with_partitions(
            _open_part(folder / relative, f"{name}/{relative}", asked), relative
        )

    first = opened(order[0], request)
    like_first = replace(request, expect=first.columns)

    def later(file: int) -> Part:
        return _aligned(opened(order[file], like_first), first, request)

    return Table(name, first, request, files=[folder / file for file in order], later=later)


def _with_partitions(part: Part, relative: str) -> Part:
    """Hive-style folders, such as year=2024, stand for columns."""
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    values = {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
        if unquote(key) not in part.columns
    }

    def widened(chunk: Chunk) -> Chunk:
        cells = chunk.cells
        for key, value in values.items():
            cells = cells.append_column(key, pa.repeat(value, len(cells)))
        return replace(chunk, cells=cells)

    return part.changed([*part.columns, *values], widened)


def _aligned(part: Part, first: Part, request: Request) -> Part:
    """A later file with the first one's columns, in their order."""
    index = ColumnIndex(part.columns)
    own = {column: found for column in first.columns if (found := index.get(column))}
    if lacking := [column for column in first.columns if column not in own]:
        raise InputError(
            f"{part.name} lacks {', '.join(map(repr, lacking[:20]))}, which {first.name} has. "
            "Give every file the same columns, or move this one out of the folder."
        )
    if extra := set(part.columns) - set(own.values()):
        if not part.has_header:
            raise InputError(
                f"{part.name} has {len(part.columns)} columns and {first.name} has "
                f"{len(first.columns)}, with no header to match them by. Give both the same."
            )
        request.notify(f"Column {min(extra)!r} is not in {first.name}, so it is not read.")

    def reordered(chunk: Chunk) -> Chunk:
        cells = chunk.cells.select(list(own.values())).rename_columns(first.columns)
        stored = {name: chunk.stored[was] for name, was in own.items() if was in chunk.stored}
        return replace(chunk, cells=cells, stored=stored)

    return part.changed(first.columns, reordered)
