"""What a user may say about a file, and the limits past which it is refused."""

import codecs
from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

from labelwise.numerics.errors import InputError

Mark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

MAX_COLUMNS = 20_000
MAX_LEVELS = 10_000
MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 16 << 20

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class ReadOptions(BaseModel):
    """How to read a file. Whatever is None is detected."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    decimal: Mark | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is None:
            return None
        separator = _SEPARATOR_NAMES.get(given.lower(), given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise ValueError("give one character, such as ';', or the word tab or space")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        if given is None:
            return None
        try:
            "a".encode(given)
        except LookupError:
            raise ValueError("give an encoding such as utf-8, utf-16, cp1252 or gbk") from None
        return codecs.lookup(given).name


DETECT = ReadOptions()


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Keep only the "
            "columns you need, with one row for each candidate."
        )
