"""A text file in sections, on the assumption that each line is one row. Reading checks that."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from labelwise.storage.tables.formats.decoding import is_compressed
from labelwise.storage.tables.formats.footer import without_footer
from labelwise.storage.tables.formats.layout import Layout
from labelwise.storage.tables.formats.parts import Chunk, NotInRanges, Request, Section, Sections
from labelwise.storage.tables.formats.stacked import without_repeated_headers
from labelwise.storage.tables.values.options import MAX_LINE_LENGTH

# In these, a line feed's byte is never part of another character, and no state crosses it.
_ENCODINGS = ("ascii", "utf-8", "iso8859-", "cp125")
_Parse = Callable[[bytes, int, int], Chunk]  # of a block, its first line and its number of lines


def line_sections(
    path: Path, encoding: str, layout: Layout, size: int, parse: _Parse
) -> Sections | None:
    if not codecs.lookup(encoding).name.startswith(_ENCODINGS) or is_compressed(path):
        return None
    lines = _Lines(path, encoding, layout, size, parse)
    return Sections(lambda: list(lines.sections()), lines.read, lines.head)


@dataclass(frozen=True)
class _Lines:
    path: Path
    encoding: str
    layout: Layout
    size: int
    parse: _Parse

    def sections(self) -> Iterator[Section]:
        line, end = self.layout.first_line, self.path.stat().st_size
        with self.path.open("rb") as file:
            _with_line_feeds(b"".join(file.readline(MAX_LINE_LENGTH) for _ in range(line - 1)))
            while (start := file.tell()) < end:
                # The last section is never short, since a footer is told by the rows above it.
                block = file.read(self.size * (1 if end - start > 2 * self.size else 2))
                block += file.readline(MAX_LINE_LENGTH)
                if file.tell() == end:
                    block = _ended(block)
                if not block.endswith(b"\n"):
                    raise NotInRanges
                yield Section(rows := block.count(b"\n"), line, start, file.tell())
                line += rows

    def head(self) -> Chunk:
        return next(self.read(list(islice(self.sections(), 1))))

    def read(self, sections: list[Section]) -> Iterator[Chunk]:
        end, unheard = self.path.stat().st_size, Request()
        with self.path.open("rb") as file:
            for rows, line, start, stop in sections:
                file.seek(start)
                block = file.read(stop - start)
                block = self._as_utf8(_with_line_feeds(_ended(block) if stop == end else block))
                chunks = iter([self.parse(block, line, rows)])
                chunks = without_repeated_headers(chunks, self.layout.names.columns, unheard)
                kept = list(without_footer(chunks, unheard) if stop == end else chunks)
                # Fewer rows than lines mean blank lines, a cell of several lines, or a footer.
                if [len(chunk.cells) for chunk in kept] != [rows]:
                    raise NotInRanges
                yield kept[0]

    def _as_utf8(self, block: bytes) -> bytes:
        try:
            is_plain = block.isascii()
            return (
                block if is_plain else block.decode(self.encoding).removeprefix("\ufeff").encode()
            )
        except UnicodeError:
            raise NotInRanges from None


def _ended(block: bytes) -> bytes:
    return block.rstrip(b"\r\n\x1a") + b"\n"


def _with_line_feeds(block: bytes) -> bytes:
    """A carriage return on its own also ends a line, and would spoil the count."""
    if b"\r" in block and b"\r" in (block := block.replace(b"\r\n", b"\n")):
        raise NotInRanges
    return block
