"""The answer to a study's question, in answer.json. Light enough for `status` to read."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from labelwise.storage.records import DamagedError, read_record, write_record
from labelwise.storage.study.ledger import Cell


class Estimate(BaseModel, frozen=True):
    """A value with the ends of its 90% interval."""

    value: float
    low: float
    high: float


class RankedRow(BaseModel):
    """`row` is None for a label from outside the pool.

    For a measured row, `estimates` are of its values free of noise. For any other, they are of
    what a measurement would give.
    """

    row: int | None
    row_id: str
    inputs: dict[str, Cell]
    measured: dict[str, float]
    estimates: dict[str, Estimate]
    # That a new measurement would meet every requirement. None if there are no requirements.
    chance_to_meet: float | None
    # That it meets them and is better than the measured rows. None for a measured row.
    chance_better: float | None = None
    pending: bool = False


class Prospects(BaseModel):
    """What more labels might find. With several objectives, a better row improves the front."""

    chance_in_pool: float
    next_labels: int
    chance_in_next_labels: float
    # The median gain if those labels do find a better row. None with several objectives.
    likely_gain: float | None


class BestRows(BaseModel):
    """`measured` starts with the winner, or holds the Pareto front.

    If no measured row meets the requirements, it holds those that come nearest.
    """

    objectives: dict[str, Literal["maximize", "minimize"]]
    requirements: list[str]
    requirements_met: bool
    measured: list[RankedRow]
    promising: list[RankedRow]
    # None once every row has been tried.
    prospects: Prospects | None
    # For each objective, (labels in hand, best value measured that meets the requirements).
    by_round: dict[str, list[tuple[int, float]]]


class Limit(BaseModel):
    """How much of the pool meets a condition. All shares are of the whole pool."""

    condition: str
    target: str
    share: Estimate
    # The expected share of rows that are put on the wrong side.
    misplaced: float
    # The share of rows whose chance to meet the condition lies between 5% and 95%.
    in_doubt: float
    measured: int
    measured_meeting: int


class Answer(BaseModel):
    """It has `best` or `limits`, according to the question."""

    key: str
    question: str
    labels_key: str
    pool_rows: int
    best: BestRows | None = None
    limits: list[Limit] = []


def read_answer(study_path: Path) -> Answer | None:
    """None if there is none. A damaged one counts as none, since a run writes it again."""
    try:
        return read_record(study_path / "answer.json", Answer)
    except DamagedError:
        return None


def write_answer(study_path: Path, answer: Answer | None) -> None:
    if answer is None:
        (study_path / "answer.json").unlink(missing_ok=True)
    else:
        write_record(study_path / "answer.json", answer)
