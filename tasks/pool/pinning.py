"""Keep every label on its row when the inputs of a generated pool are edited.

The pool is drawn anew, but the rows that were ever asked for or labelled are pinned: they keep
their positions and values. So the ledger, sheets that are out and jobs in a queue all stay true.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.arrays import Ints, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.spaces.distributions import Choice, Distribution, Values, as_number
from labelwise.numerics.spaces.space import Space
from labelwise.storage.pool.cell_types import typed_rows
from labelwise.storage.pool.record import PoolRecord, SourceFile
from labelwise.storage.pool.stored import open_pool
from labelwise.storage.records import read_record, write_record
from labelwise.storage.study.folder import Study
from labelwise.tasks.pool.drawing import Pins
from labelwise.tasks.runtime.workspace import Workspace

_FILE = "pinned.json"


class _Pinned(BaseModel):
    rows: dict[int, dict[str, Any]] = {}


def _refusal(cause: str) -> InputError:
    return InputError(
        f"The pool has changed in a way that its labels cannot follow: {cause}. Put the old inputs "
        "back; they may be widened. Or write the labels out with `labelwise export STUDY --what "
        "labels`, and start a new study with that file as --known. Nothing was changed."
    )


def inputs_differ(files: list[SourceFile], earlier: PoolRecord) -> bool:
    return earlier.origin == "generated" and files[0].digest != earlier.files[0].digest


def pin_rows(
    work: Workspace,
    space: Space,
    files: list[SourceFile],
    earlier: PoolRecord,
    *,
    same_recipe: bool,
) -> None:
    """Note the values of the named rows before anything that could change the draws."""
    if earlier.origin != "generated" or (same_recipe and not inputs_differ(files, earlier)):
        return
    rows = np.unique(np.array(list(work.study.named_rows().values()), dtype=np.int64))
    pool = open_pool(work.study, earlier)
    if pool is None:
        raise _refusal("the stored pool has to be rebuilt from the old inputs and options first")
    cells = [values for _, values in typed_rows(pool, rows, work.compute.gather(pool.array, rows))]
    for name, law in space.laws.items():
        is_new = name not in (*earlier.columns, *work.study.manifest().settings.target)
        if cells and is_new and getattr(law, "count", 0) != 1:
            raise _refusal(
                f"they have no value for the new input {name!r} (add it as a constant with the "
                "value that it had so far, run the study, and then give it a range)"
            )
    for name in cells[0].keys() - space.laws.keys() if cells else ():
        if len({row[name] for row in cells}) > 1:
            raise _refusal(f"they were measured at several values of {name!r}, which is gone")
    pinned = _Pinned(rows=dict(zip(rows.tolist(), cells, strict=True)))
    _pins_in(space, pinned.rows)
    write_record(work.study.path / _FILE, pinned)


def read_pins(study: Study, space: Space) -> Pins:
    return _pins_in(space, (read_record(study.path / _FILE, _Pinned) or _Pinned()).rows)


def _pins_in(space: Space, pinned: Mapping[int, Mapping[str, Any]]) -> Pins:
    if not pinned:
        return Pins()
    rows, cells = list(pinned), list(pinned.values())
    # A column that the rows did not have is a constant, or was never shown to anyone.
    columns = {
        name: _values(name, law, pinned)
        if name in cells[0]
        else law.draw(len(rows), stream(0, name))
        for name, law in space.laws.items()
    }
    if outside := space.exclusion(columns):
        raise _refusal(f"row {rows[outside[0]]} was asked for, and lies outside {outside[1]}")
    return Pins(np.array(rows, dtype=np.int64), columns)


def _values(name: str, law: Distribution, pinned: Mapping[int, Mapping[str, Any]]) -> Values:
    dtype = law.draw(1, stream(0, name)).dtype
    convert = law.place_of if isinstance(law, Choice) and law.are_categories else as_number
    values = [convert(cells[name]) for cells in pinned.values()]
    for (row, cells), value in zip(pinned.items(), values, strict=True):
        if value is None or not law.admits(np.array([value]))[0]:
            raise _refusal(
                f"row {row} was asked for, and {name!r} can no longer be {cells[name]!r}"
            )
    return np.array(values, dtype=dtype)


def around_pins(space: Space, combinations: Ints, pins: Pins) -> Ints:
    """The combinations in their order, but with the pinned ones in their places."""
    if not len(pins.rows):
        return combinations
    pinned = space.numbers_of(pins.columns)
    others = combinations[~np.isin(combinations, pinned)]
    check_room(pins, len(others) + len(pinned))
    return np.insert(others, pins.rows - np.arange(len(pinned)), pinned)


def check_room(pins: Pins, rows: int) -> None:
    if len(pins.rows) and pins.rows.max() >= rows:
        raise _refusal(f"it would have {rows:,} rows, and row {pins.rows.max()} was asked for")


def retire_rounds(work: Workspace, record: PoolRecord) -> None:
    """They chose among other rows, so they certify nothing, and their open requests lapse."""
    changes = {"caveat": "the inputs were changed after rows were chosen", "design_key": ""}
    for number, each in enumerate(work.study.rounds(), 1):
        work.study.save_round(number, each.model_copy(update=changes))
    kept = len(set(work.study.named_rows().values()))
    work.monitor.notice(
        f"The inputs have changed, so the pool is drawn anew. {kept:,} of its {record.rows:,} rows "
        "were asked for before, and stay as they were, with their labels. A larger --budget buys "
        "labels in the new range."
    )
