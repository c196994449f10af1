"""Dates and times as people write them, as days since 1970."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Floats
from labelwise.storage.tables.values.cells import seconds, tidy
from labelwise.storage.tables.values.options import DateOrder

ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")
_DAY = 86_400
_EPOCH = dt.date(1970, 1, 1).toordinal()
# Spelled out, since the calendar module's names follow the locale.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = re.compile(
    r"(?:^(?=\d\d:|\d:\d\d:)|,? |(?<=\d)t)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_DURATION = re.compile(r"(?:(-?\d+) days?,? )?([-+]?)(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = tuple(
    re.compile(form, re.ASCII)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        rf"(?P<first>\d\d?)([-/])(?P<second>\d\d?)\2{_YEAR}",
        # A short year after points needs full days and months, or 1.2.10 would be a date.
        rf"(?=\d\d\.\d\d\.|.*\d{{4}})(?P<first>\d\d?)\. ?(?P<second>\d\d?)\. ?{_YEAR}",
        rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<name>[a-z]{{3,9}})[-., /]*{_YEAR}",
        rf"{_WEEKDAY}(?P<name>[a-z]{{3,9}})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]{_YEAR}",
        r"(?P<name>[a-z]{3,9})[- ](?P<year>(?:19|20)\d\d)",
    )
)


def parse_date(cell: str, order: DateOrder) -> float | None:
    """Days since 1970, or None if the cell is no date. A time alone is a fraction of a day."""
    if len(cell) > 60:
        return None
    cell = tidy(cell).lower()
    clock = _CLOCK.search(cell)
    if clock is None:
        return _parse_day(cell, order)
    day = _parse_day(cell[: clock.start()], order) if clock.start() else 0.0
    hour = int(clock["hour"])
    if day is None or hour > (12 if clock["half"] else 24):
        return None
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    minutes = 60 * hour + int(clock["minute"])
    if clock["sign"]:
        offset = 60 * int(clock["hours"]) + int(clock["minutes"] or 0)
        minutes -= offset if clock["sign"] == "+" else -offset
    return (day * _DAY + 60 * minutes + float((clock["second"] or "0").replace(",", "."))) / _DAY


def _parse_day(cell: str, order: DateOrder) -> float | None:
    found = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    if found is None:
        return None
    parts = found.groupdict()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        day, month = (first, second) if order == "dmy" else (second, first)
    elif "name" in parts:
        named = (i for i, month in enumerate(_MONTHS, 1) if month.startswith(parts["name"]))
        day, month = int(parts.get("day", 1)), next(named, 0)
    else:
        day, month = int(parts.get("day", 1)), int(parts["month"])
    try:
        return float(dt.date(year, month, day).toordinal() - _EPOCH)
    except ValueError:
        return None


def parse_duration(cell: str) -> float | None:
    """Seconds, from 30:15:00 as a spreadsheet writes it or 1 days 06:15:00 as pandas does."""
    found = _DURATION.fullmatch(cell.strip())
    if found is None:
        return None
    days, sign, hours, minutes, rest = found.groups("0")
    clock = 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    return int(days) * _DAY + (-clock if sign == "-" else clock)


def is_date_text(cell: str) -> bool:
    return any(parse_date(cell, order) is not None for order in ORDERS)


def orders_shown(cells: Iterable[str]) -> Counter[DateOrder]:
    """How many cells are dates in one order only: 31/01/2024 counts, and 01/02/2024 does not."""
    shown: Counter[DateOrder] = Counter()
    for cell in cells:
        fitting = [order for order in ORDERS if parse_date(cell, order) is not None]
        if len(fitting) == 1:
            shown[fitting[0]] += 1
    return shown


def typed_days(column: pa.Array) -> Floats:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    return np.asarray(seconds(column).to_numpy(zero_copy_only=False) / _DAY)


def cast_iso(text: pa.Array) -> Floats | None:
    """The fast path: a column of ISO dates and blanks, or None for any other."""
    text = pc.if_else(pc.equal(text, ""), None, text)
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            text[:32].cast(kind)
            return typed_days(text.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None
