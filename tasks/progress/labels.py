"""Where a study's labels stand, from its rounds and its ledger alone."""

from dataclasses import dataclass

from labelwise.storage.records import key_of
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

    @property
    def taken(self) -> set[int]:
        """The rows that must not be asked for again."""
        return self.asked.keys() | self.labelled | self.labels.failed.keys()

    @property
    def in_hand(self) -> int:
        return len(self.bought) + self.known

    @property
    def gave_up(self) -> bool:
        """Whether so many rows have failed that replacing more would only waste calls."""
        return len(self.failed) > 50 + 5 * len(self.bought)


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
        fitted = max((target.labels for target in outcome.targets), default=0)
        if (found := sum(entry.kind == "label" for entry in study.ledger.read().entries)) < fitted:
            raise study.ledger.shortened(f"holds {found:,} labels, and the model has {fitted:,}")
