"""Versioned JSON and .npz files, written whole or not at all."""

import fcntl
import hashlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from labelwise.numerics.errors import InputError, LabelwiseError

FORMAT = 2

Arrays = dict[str, NDArray[Any]]
Record = TypeVar("Record", bound=BaseModel)


class DamagedError(LabelwiseError):
    """A stored file is missing or corrupt."""


def key_of(*parts: object) -> str:
    """A short name for whatever depends on exactly these values."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.asarray(part).tobytes() if is_array else json.dumps(part).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def check_format(version: object, path: Path | str) -> None:
    if not isinstance(version, int):
        raise DamagedError(f"{path} has no format version. Restore it from a backup.")
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, from a newer labelwise; this one reads formats up to "
            f"{FORMAT}. Upgrade labelwise to open it. Nothing was changed."
        )


def sync(descriptor: int) -> None:
    """On macOS, fsync stops at the drive's cache. Network volumes there lack F_FULLFSYNC."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        with suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """A new or renamed file survives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[io.BufferedIOBase]:
    """Write a file that takes the place of `path` only when it is complete and synced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            sync(file.fileno())
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()
    sync_folder(path.parent)


def write_record(path: Path, record: BaseModel) -> None:
    """A file that already holds this record is left untouched."""
    content = {"format": FORMAT, **record.model_dump(mode="json")}
    encoded = json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n"
    if not path.exists() or path.read_bytes() != encoded:
        with replacing(path) as file:
            file.write(encoded)


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """None if the file does not exist."""
    try:
        content = json.loads(path.read_bytes())
        check_format(content.pop("format", None), path)
        return kind.model_validate(content)
    except FileNotFoundError:
        return None
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged. Restore it from a backup.") from error


@dataclass(frozen=True)
class Tally:
    """How many entries or files there are at least, kept apart from them to show up a loss.

    It is raised only after what it counts is synced, so it may lag or vanish, and needs no sync.
    """

    path: Path

    def read(self) -> int:
        try:
            return int(json.loads(self.path.read_bytes())["count"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return 0

    def write(self, count: int) -> None:
        with suppress(OSError):
            self.path.write_text(json.dumps({"format": FORMAT, "count": count}) + "\n")


def write_arrays(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """An .npz whose `header` entry is JSON text."""
    text = json.dumps({"format": FORMAT, **header})
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_arrays(path: Path) -> tuple[dict[str, Any], Arrays]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = {name: stored[name] for name in stored.files}
        header = json.loads(arrays.pop("header").tobytes())
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedError(
            f"{path} is missing or damaged. `labelwise run` on its study rebuilds it."
        ) from error
    check_format(header.pop("format", None), path)
    return header, arrays


def read_checkpoint(path: Path) -> tuple[dict[str, Any], Arrays] | None:
    """For derived data, where damaged is the same as not yet computed."""
    try:
        return read_arrays(path)
    except DamagedError:
        return None


def joined(parts: Sequence[Arrays]) -> Arrays:
    """End to end, the arrays that every part has."""
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def nest(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
