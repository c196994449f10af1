"""A text file, perhaps compressed, as blocks of whole UTF-8 lines."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.parts import Request
from labelwise.storage.tables.values.options import MAX_LINE_LENGTH

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252"]
_ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
_REMEDY = "Name its encoding with --encoding, or save it as CSV in UTF-8."


@contextmanager
def _open(path: Path, name: str, mode: str, **text: str) -> Iterator[IO[Any]]:
    try:
        with path.open("rb") as raw, _OPENERS.get(raw.read(3), open)(path, mode, **text) as stream:
            yield stream
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{name} cannot be read to its end ({error}). Copy or export it again."
        ) from error


def is_compressed(path: Path) -> bool:
    with path.open("rb") as raw:
        return raw.read(3) in _OPENERS


def encoding_of(path: Path, name: str, request: Request) -> str:
    with _open(path, name, "rb") as stream:
        # The first megabyte that goes beyond ASCII, not cut within a character.
        first = stream.read(1 << 20)
        pieces = (stream.read(1 << 20) if later else first for later in range(256))
        sample = next((piece for piece in pieces if not piece.isascii()), first)
        while not sample[-1:].isascii() and (more := stream.read(4096)):
            sample += more
    found = chardet.detect(
        sample, include_encodings=_ENCODINGS, max_bytes=len(sample) or 1, compat_names=False
    )["encoding"]
    if found is None:
        raise InputError(f"{name} is not a table that can be read. {_REMEDY}")
    if found == "cp1252":
        request.notify(f"{name} is read as Windows-1252. If letters look wrong, give --encoding.")
    return found.replace("ascii", "utf-8")


def read_blocks(path: Path, name: str, encoding: str, *, size: int) -> Iterator[bytes]:
    """Blocks of about `size` characters. Every line ends in a bare line feed, the last one too."""
    line = 1
    with _open(path, name, "rt", encoding=encoding, errors="surrogateescape") as stream:
        while text := stream.read(size) + (rest := stream.readline(MAX_LINE_LENGTH)):
            if len(rest) == MAX_LINE_LENGTH:
                raise InputError(
                    f"{name} has a line of over {MAX_LINE_LENGTH >> 20} MB, which is the limit. "
                    "Save the table with one row on each line."
                )
            # DOS ended its text files with Ctrl-Z.
            text = text.removeprefix("\ufeff").removesuffix("\x1a")
            try:
                yield text.encode() if text.endswith("\n") else f"{text}\n".encode()
            except UnicodeEncodeError as error:
                line += text.count("\n", 0, error.start)
                raise InputError(f"{name} line {line} is not {encoding} text. {_REMEDY}") from None
            line += text.count("\n")
