"""What `{name}` and `{name:.3f}` stand for, in commands and in input decks."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from labelwise.numerics.errors import InputError
from labelwise.tasks.labels.calls.answers import CallFailed

# The part of Python's format language that decks need. A space would make {x: 1} a field.
_FORMAT = re.compile(r"[<>^]?\+?#?\d{0,3}(\.\d{1,3}[eEfFgG]|[deEfFgGs])?", re.A)


def split_field(field: str, columns: Collection[str]) -> tuple[str, str]:
    """The name and the format. A column may itself have a colon in its name."""
    name, _, form = field.rpartition(":")
    return (name, form) if field not in columns and name in columns else (field, "")


def check_format(field: str, columns: Collection[str], where: str) -> None:
    name, form = split_field(field, columns)
    if not _FORMAT.fullmatch(form):
        raise InputError(
            f"{where} has {{{field}}}, and {form!r} is no format. Write one such as "
            f"{{{name}:.3f}}, {{{name}:12.5E}} or {{{name}:d}}."
        )


def is_numeric(form: str) -> bool:
    return form.endswith(tuple("deEfFgG"))


def formatted(number: float, form: str) -> str:
    return format(round(number) if form.endswith("d") else number, form)


class Fields(dict[str, str]):
    """A row's text by field, with the formatted ones made when they are asked for."""

    def __init__(self, text: Mapping[str, str], values: Mapping[str, Any], row_id: str) -> None:
        super().__init__(text, row_id=row_id)
        self._values = {
            **values,
            "row_id": int(row_id) if re.fullmatch("[0-9]{1,99}", row_id) else row_id,
        }

    def __missing__(self, field: str) -> str:
        name, form = split_field(field, self)
        value = self._values.get(name)
        if not is_numeric(form):
            return format(self[name], re.sub("[+#]", "", form))
        if not isinstance(value, int | float):
            raise CallFailed(f"{{{field}}} needs a number, and the row has {self[name]!r}")
        return formatted(value, form)
