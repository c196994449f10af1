"""A text file, in any encoding and perhaps compressed, as blocks of whole UTF-8 lines."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.parts import Request
from labelwise.storage.tables.values.options import MAX_LINE_BYTES

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def read_blocks(path: Path, name: str, request: Request, *, size: int) -> Iterator[bytes]:
    """Blocks of about `size` bytes. Every line ends in a bare line feed, the last one too."""
    try:
        with _open(path) as stream:
            encoding = request.options.encoding or _wide_encoding(stream.read(4096))
            stream.seek(0)
            pieces = iter(lambda: stream.read(size), b"")
            if encoding is None:
                yield from _as_utf8(_whole_lines(pieces, name), name, request)
            else:
                decoded = codecs.iterdecode(pieces, encoding)
                yield from _whole_lines((text.encode() for text in decoded), name)
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text. Name its encoding with --encoding, "
            "or save it as UTF-8."
        ) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{name} cannot be read to its end ({error}). Copy or export it again."
        ) from error


def _open(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as stream:
        magic = stream.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        return bz2.open(path)
    return lzma.open(path) if magic.startswith(b"\xfd7zXZ") else path.open("rb")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _whole_lines(pieces: Iterator[bytes], name: str) -> Iterator[bytes]:
    rest, split_pair = b"", False
    for index, piece in enumerate(pieces):
        if index == 0:
            piece = piece.removeprefix(codecs.BOM_UTF8)
        if split_pair:
            piece = piece.removeprefix(b"\n")
        split_pair = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = piece.rfind(b"\n") + 1
        if end:
            yield rest + memoryview(piece)[:end]
            rest = b""
        rest += piece[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(
                f"{name} has a line of over {MAX_LINE_BYTES >> 20} MB, which is the limit. "
                "Save the table with one row on each line."
            )
    # DOS ended its text files with Ctrl-Z.
    if rest := rest.removesuffix(b"\x1a"):
        yield rest + b"\n"


def _as_utf8(blocks: Iterator[bytes], name: str, request: Request) -> Iterator[bytes]:
    """The first character beyond ASCII, however late it comes, decides the encoding."""
    encoding, line = None, 1
    for block in blocks:
        if not block.isascii():
            encoding = encoding or _narrow_encoding(block)
            if encoding == "cp1252":
                request.notify(
                    f"{name} is not UTF-8, so it is read as Windows-1252. "
                    "If its letters look wrong, give --encoding."
                )
            try:
                block = block.decode(encoding).encode()
            except UnicodeDecodeError as error:
                raise InputError(
                    f"{name} line {line + count_lines(block[: error.start])} is not {encoding} "
                    "text. Name the encoding with --encoding, or save the file as UTF-8."
                ) from None
        line += count_lines(block)
        yield block


def _narrow_encoding(block: bytes) -> str:
    text = block.decode(errors="replace")
    broken = text.count("\ufffd") - block.count("\ufffd".encode())
    sound = len(text) - len(text.encode("ascii", errors="ignore")) - broken
    return "cp1252" if broken > sound else "utf-8"
