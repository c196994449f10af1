"""Labels as people write them: 3,5 and 85%, bounds like <0.1, and n.d. for "not detected"."""

import re
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.censoring import Censored, Side
from labelwise.storage.kinds import Kinds, Label, LabelError, Number, TargetKind
from labelwise.storage.tables.table import Batch
from labelwise.storage.tables.targets import filled, label_columns, read_labels
from labelwise.storage.tables.values.cells import fold, is_missing, is_text, quoted

_SIDES: dict[str, Side] = {"<": "<", "≤": "<", "＜": "<", ">": ">", "≥": ">", "＞": ">"}
_BOUND = re.compile(rf"\s*([{''.join(_SIDES)}])=?\s*(.*\d.*)")
_NOT_DETECTED = re.compile(r"\s*(n\.? ?d\.?|n/d|not detected|bdl|bld|< ?(lod|m?dl))\s*", re.I)


@dataclass(frozen=True)
class LabelRules:
    """What a study knows of its targets that bears on reading their labels."""

    kinds: Kinds = field(default_factory=dict)
    detection_limits: Mapping[str, float] = field(default_factory=dict)
    # The targets that run up to 100, so that 85% is 85. For the others it is 0.85.
    out_of_100: frozenset[str] = frozenset()

    def kind(self, target: str) -> TargetKind:
        return self.kinds.get(target, Number())

    def renamed(self, targets: Mapping[str, str]) -> "LabelRules":
        """For a table that has other names. `targets` gives the target of each."""
        limits = self.detection_limits
        return LabelRules(
            {name: self.kind(target) for name, target in targets.items()},
            {name: limits[target] for name, target in targets.items() if target in limits},
            frozenset(name for name, target in targets.items() if target in self.out_of_100),
        )

    def number(self, cell: str, target: str, read: Callable[[str], float]) -> float | Censored:
        """`read` turns a plain numeral into its value."""
        if _NOT_DETECTED.fullmatch(cell):
            return self.not_detected(target)
        bound = _BOUND.fullmatch(cell)
        numeral = (bound[2] if bound else cell).strip()
        value = read(numeral.removesuffix("%"))
        if numeral.endswith("%") and target not in self.out_of_100:
            value = _tidy(value / 100)
        return Censored(_SIDES[bound[1]], value) if bound else value

    def percentage(self, fraction: float, target: str) -> float:
        return _tidy(100 * fraction) if target in self.out_of_100 else fraction

    def not_detected(self, target: str) -> Censored:
        if target not in self.detection_limits:
            raise LabelError(
                "means below a detection limit, which has not been given",
                f"Give --detection-limit '{target}=0.1' with your limit, or type it, as in <0.1.",
            )
        return Censored("<", self.detection_limits[target])


def _tidy(value: float) -> float:
    return float(f"{value:.15g}")


def percentages(path: Path, column: str) -> set[float]:
    """The numbers under a heading that a workbook shows as percentages, as it does a typed 85%."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return set()
    from openpyxl import load_workbook

    found = set()
    with warnings.catch_warnings(action="ignore"):
        book = load_workbook(path, read_only=True, data_only=True)
        for worksheet in book.worksheets:
            worksheet.reset_dimensions()
            headed = set()
            for cell in (cell for row in worksheet.iter_rows() for cell in row):
                if isinstance(cell.value, str) and fold(cell.value) == fold(column):
                    headed.add(cell.column)
                elif isinstance(cell.value, int | float) and cell.column in headed:
                    unquoted = re.sub(r'"[^"]*"|\\.', "", cell.number_format)
                    found |= {float(cell.value)} if "%" in unquoted else set()
        book.close()
    return found


def without_bounds(batch: Batch, column: str) -> tuple[Batch, dict[int, Side | None]]:
    """The batch with plain numbers in the column, and the side by line. None stands for n.d."""
    cells = batch.cells.column(column)
    if not is_text(cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type):
        return batch, {}
    text = batch.text(column)
    sides: dict[int, Side | None] = {}
    suspects = pc.match_substring_regex(text, rf"^\s*[{''.join(_SIDES)}nNbB]")
    if not (lines := pc.indices_nonzero(suspects).to_pylist()):
        return batch, {}
    plain = text.to_pylist()
    for line in (
        each for each in lines if not is_missing(plain[each], batch.table.options.missing)
    ):
        if bound := _BOUND.fullmatch(plain[line]):
            sides[line], plain[line] = _SIDES[bound[1]], bound[2]
        elif _NOT_DETECTED.fullmatch(plain[line]):
            sides[line], plain[line] = None, ""
    return batch.with_text(column, plain), sides


def labels_on(
    batch: Batch, lines: Ints, targets: Sequence[str], rules: LabelRules
) -> list[dict[str, Label | Censored]]:
    """The labels on some lines of a table, by target. A wrong one is refused by its line."""
    found: list[dict[str, Label | Censored]] = [{} for _ in lines]
    for target in targets:
        if isinstance(kind := rules.kind(target), Number):
            column: Sequence[Label | Censored | None] = _numbers(batch, lines, target, rules)
        else:
            column = read_labels(batch, target, kind, lines)
        for labels, label in zip(found, column, strict=True):
            if label is not None:
                labels[target] = label
    return found


def filled_lines(batch: Batch, targets: Sequence[str], rules: LabelRules) -> Ints:
    """The lines that have a label for any of the targets."""
    found = np.zeros(len(batch), dtype=bool)
    for target in targets:
        plain, kind = batch, rules.kind(target)
        if isinstance(kind, Number):
            plain, sides = without_bounds(batch, label_columns(batch.table, target, kind)[0])
            found[list(sides)] = True
        found |= filled(plain, target, kind)
    return np.flatnonzero(found)


def _numbers(
    batch: Batch, lines: Ints, target: str, rules: LabelRules
) -> list[Label | Censored | None]:
    column = batch.table.find(target)
    plain, sides = without_bounds(batch, column)
    labels: list[Label | Censored | None] = list(read_labels(plain, target, Number(), lines))
    for place, (line, value) in enumerate(zip(lines.tolist(), labels, strict=True)):
        if isinstance(value, float):
            value = rules.percentage(value, target) if plain.unit(column) == "%" else value
            labels[place] = Censored(side, value) if (side := sides.get(line)) else value
        elif line in sides:
            try:
                labels[place] = rules.not_detected(target)
            except LabelError as error:
                cell = quoted(batch.text(column)[line].as_py())
                raise InputError(f"{batch.where(line)}: {cell} in {column!r} {error}") from None
    return labels
