"""Cells as text: how typed values are spelled, and which spellings mean the same."""

import datetime as dt
import math
import numbers
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Bools

SHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"})
# Among categories, "None", "Na" and "-" are honest levels; among numbers they are gaps.
MISSING_LEVELS = SHEET_ERRORS | {
    *("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N")
}
MISSING_VALUES = frozenset(
    {word.lower() for word in MISSING_LEVELS}
    | {"none", "missing", "n.a.", "-nan", "#nv", "-", "--", "---", "–", "—", ".", "..", "??"}
)

_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
_INVISIBLE = dict.fromkeys(map(ord, "\x00\u200b\ufeff"))


def is_text(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_duration(kind)
    )


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def to_mask(flags: pa.Array) -> Bools:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=bool)


def is_missing(cell: str, extra: Sequence[str] = ()) -> bool:
    """Whether a cell among numbers or dates stands for no value."""
    cell = cell.strip()
    return cell.lower() in MISSING_VALUES or cell in extra


def tidy(cell: str) -> str:
    """Text without the differences that nobody sees: spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", cell).translate(_INVISIBLE).split())


def fold(name: str) -> str:
    """A name without what retyping changes: Row ID is row_id."""
    return tidy(name.replace("_", " ")).casefold()


def without_zero_fraction(cell: str) -> str:
    whole = _WHOLE.fullmatch(cell)
    return whole[1] if whole else cell


def level_of(cell: str) -> str:
    """One spelling for a category, whichever program wrote it: TRUE is true and 1.0 is 1."""
    level = tidy(cell)
    return level.lower() if level.lower() in ("true", "false") else without_zero_fraction(level)


def quoted(cell: str) -> str:
    """A cell for a message."""
    cell = cell.strip()
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def spell(value: object) -> str:
    """A Python value as it would have been typed."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        number = float(value)
        if math.isnan(number):
            return ""
        return str(int(number)) if number.is_integer() and abs(number) < 1e18 else str(value)
    if isinstance(value, dt.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, dt.timedelta):
        return spell(value.total_seconds())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def as_text(column: pa.Array) -> pa.Array:
    """A column as it would have been typed, with empty text where there is no value."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        text = _floats_as_text(column)
    elif pa.types.is_duration(column.type):
        text = _floats_as_text(seconds(column))
    elif is_list(column.type) and is_number(column.type.value_type):
        items = pc.binary_join(_items_as_text(column), ", ")
        text = pc.binary_join_element_wise("[", items, "]", "")
    elif pa.types.is_time(column.type):
        text = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    elif pa.types.is_timestamp(column.type):
        text = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(Z|[+-]\d+)?$", r"\1")
        text = pc.replace_substring(text, " 00:00:00", "") if column.type.tz is None else text
    else:
        try:
            text = column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            text = pa.array([spell(value) for value in column.to_pylist()], pa.string())
    return text.fill_null("") if text.null_count else text


def seconds(column: pa.Array) -> pa.Array:
    """Durations, timestamps or times of day, in seconds from their zero."""
    per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), per_second)


def _items_as_text(column: pa.Array) -> pa.Array:
    items = as_text(column.flatten())
    ends = np.cumsum([0, *pc.list_value_length(column).fill_null(0).to_pylist()], dtype=np.int32)
    items = pc.if_else(pc.equal(items, ""), "nan", items)
    return pa.ListArray.from_arrays(ends, items, mask=column.is_null())


def _floats_as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    values = column.to_numpy(zero_copy_only=False)
    text = column.cast(pa.string())
    # Arrow writes large whole numbers, which are often ids, with an exponent.
    size = np.abs(values)
    large = (size >= 1e9) & (size < 1e18) & (values == np.floor(values))
    if large.any():
        digits = pa.array(values[large].astype(np.int64)).cast(pa.string())
        text = pc.replace_with_mask(text, pa.array(large), digits)
    gaps = np.isnan(values)
    return pc.if_else(pa.array(gaps), "", text) if gaps.any() else text
