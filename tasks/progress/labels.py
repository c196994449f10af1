"""Where a study's labels stand, from its rounds and its ledger alone."""

import math
from dataclasses import dataclass

from labelwise.numerics.features.censoring import Censored
from labelwise.storage.kinds import Kinds
from labelwise.storage.records import key_of
from labelwise.storage.study.entries import Measured
from labelwise.storage.study.folder import Round, Study
from labelwise.storage.study.ledger import Labels
from labelwise.storage.study.outcome import read_outcome
from labelwise.storage.study.settings import Settings


@dataclass(frozen=True)
class Progress:
    rounds: list[Round]
    labels: Labels
    # Every row that was asked for, with its price, in the order of asking.
    asked: dict[int, float]
    row_ids: dict[int, str]
    labelled: set[int]
    bought: set[int]
    pending: list[int]
    failed: set[int]
    known: int
    budget: float | None
    spent: float
    # Changes whenever a label arrives or is corrected.
    key: str
    kinds: Kinds

    @property
    def taken(self) -> set[int]:
        """The rows that must not be asked for again."""
        return self.asked.keys() | self.labelled | self.labels.failed.keys()

    @property
    def in_hand(self) -> int:
        return len(self.bought) + self.known

    @property
    def lacking(self) -> list[str]:
        """A warning for each target that has no label, although others have."""
        have = set().union(*self.labels.values.values(), *self.labels.outside.values())
        return [
            f"{name} has no label yet, so it has no model. Give its labels with `labelwise label` "
            "or --known, or raise --budget to ask for it on new rows."
            for name in self.kinds
            if name not in have and self.in_hand
        ]

    @property
    def notes(self) -> list[str]:
        """What there is to know of replicates, bounds and edited inputs."""
        rows = {place: self.labels.standing(place).values() for place in self.labels.measurements}
        notes = []
        for name in self.kinds:
            labels = [[m.labels[name] for m in each if name in m.labels] for each in rows.values()]
            if repeated := [each for each in labels if len(each) > 1]:
                notes.append(
                    f"{len(repeated):,} row(s) have replicates of {name}, "
                    f"{sum(map(len, repeated)):,} measurements in all{_scatter(repeated)}."
                )
            if bounds := [y for each in labels for y in each if isinstance(y, Censored)]:
                notes.append(
                    f"{len(bounds):,} label(s) of {name} are bounds, such as {bounds[0]}, and are "
                    "fitted as lying beyond their limit. No label checks how far beyond it a "
                    "prediction lies, so the stated error and intervals do not hold there."
                )
        edited = [m for row in self.labelled for m in rows[row] if m.inputs]
        if edited:
            notes.append(
                f"{len(edited):,} label(s) were measured at other inputs than were asked for, and "
                f"are fitted there: row {edited[0].history[0].row_id} has an edited "
                f"{next(iter(edited[0].inputs))}."
            )
        return notes

    @property
    def gave_up(self) -> bool:
        """Whether so many rows have failed that replacing more would only waste calls."""
        return len(self.failed) > 50 + 5 * len(self.bought)


def _scatter(replicates: list[list[Measured]]) -> str:
    exact = [[y for y in each if isinstance(y, float)] for each in replicates]
    exact = [each for each, whole in zip(exact, replicates, strict=True) if each == whole]
    if not exact:
        return ""
    misses = [y - mean for each in exact for mean in [sum(each) / len(each)] for y in each]
    deviation = math.hypot(*misses) / math.sqrt(len(misses) - len(exact))
    return f", which put the noise of one measurement at {deviation:.3g} (standard deviation)"


def progress_of(study: Study, settings: Settings) -> Progress:
    rounds, labels = study.rounds(), study.ledger.read().snapshot()
    _check_against_model(study)
    asked = {row: cost for each in rounds for row, cost in zip(each.rows, each.costs, strict=True)}
    labelled = labels.labelled(settings.target)
    bought = labelled & asked.keys()
    failed = (labels.failed.keys() & asked.keys()) - labelled
    outside = {
        name: values
        for name, values in sorted(labels.outside.items())
        if values.keys() & set(settings.target)
    }
    # A failed row frees its place in a count of labels, but what it cost is gone.
    spent = sum(asked[row] for row in sorted(bought | failed)) if settings.cost else len(bought)
    return Progress(
        rounds=rounds,
        labels=labels,
        asked=asked,
        row_ids={
            row: name for each in rounds for row, name in zip(each.rows, each.row_ids, strict=True)
        },
        labelled=labelled,
        bought=bought,
        pending=[row for row in asked if row not in labelled and row not in failed],
        failed=failed,
        known=len(labelled - bought) + len(outside),
        budget=settings.budget or (rounds[-1].budget if rounds else None),
        spent=spent,
        kinds=settings.kinds,
        key=key_of(
            [(row, sorted(labels.values[row].items())) for row in sorted(labelled)],
            outside,
            *_particulars(labels),
        ),
    )


def _particulars(labels: Labels) -> list[str]:
    """What the rows' means leave out. Format 1 had none of it, so its models stay current."""
    return sorted(
        repr((place, number, sorted(each.labels.items()), sorted(each.inputs.items())))
        for place, measurements in labels.measurements.items()
        for number, each in measurements.items()
        if len(measurements) > 1
        or any(entry.censored for entry in each.history)
        or each.inputs != (each.history[0].inputs if isinstance(place, str) else {})
    )


def _check_against_model(study: Study) -> None:
    """A ledger with no tally, as in format 1, has at least the labels that were fitted."""
    if not study.ledger.tally.read() and (outcome := read_outcome(study.model_path)):
        fitted = max((target.labels for target in outcome.every), default=0)
        if (found := sum(entry.kind == "label" for entry in study.ledger.read().entries)) < fitted:
            raise study.ledger.shortened(f"holds {found:,} labels, and the model has {fitted:,}")
