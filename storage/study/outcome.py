"""What a model file says about itself, readable without loading the model."""

import json
import zipfile
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError, computed_field

from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.records import check_format
from labelwise.storage.study.kind_outcomes import KindOutcome


class ErrorEstimate(BaseModel, frozen=True):
    """The RMSE over the pool with its 90% interval, or None for each and the `reason`."""

    rmse: float | None
    low: float | None
    high: float | None
    reason: str
    # The target's estimated standard deviation: the RMSE of always predicting its mean.
    spread: float
    # (labels, estimated RMSE) up to today's, and the likely RMSE at twice today's labels.
    curve: list[tuple[int, float]]
    at_twice_the_labels: float | None
    # The ends of that forecast's range.
    at_twice_the_labels_low: float | None = None
    at_twice_the_labels_high: float | None = None
    # The median of |prediction / label − 1|, for a positive target of many sizes.
    relative: float | None = None
    # The RMSE if the labels that were set aside as mistyped are right after all.
    with_suspects: float | None = None
    # The share of the pool in which labelling tends to fail. No figure here covers it.
    left_out: float = 0.0
    labels_alike: bool = False
    # What was done, unasked, about labels that are all positive and span decades.
    inferred_scale: Literal["log", "positive"] | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def beats_the_mean(self) -> bool | None:
        """Whether the whole interval lies below the error of always guessing the mean."""
        return None if self.high is None else self.high < self.spread


class TargetOutcome(BaseModel):
    kind: Literal["number"] = "number"
    name: str
    labels: int
    description: str
    error: ErrorEstimate
    activation: str
    width: int
    # The RMS gap between the recovered network and the model, and that over the model's spread.
    recovery_residual: float
    relative_recovery_residual: float


class Outcome(BaseModel, serialize_by_alias=True):
    key: str
    labels_key: str
    every: list[TargetOutcome | KindOutcome] = Field(alias="targets")
    certificate: Certificate | None
    guarantee: str
    # The scoring's dimension, K, K_α, ρ, C_l and C_r.
    basis: dict[str, int | float | None] | None
    warnings: list[str]

    @property
    def targets(self) -> list[TargetOutcome]:
        """The numeric ones."""
        return [each for each in self.every if isinstance(each, TargetOutcome)]

    @property
    def others(self) -> list[KindOutcome]:
        return [each for each in self.every if not isinstance(each, TargetOutcome)]


def read_outcome(path: Path) -> Outcome | None:
    """None if there is no sound model file."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            header = json.loads(stored["header"].tobytes())
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return None
    check_format(header.get("format"), path)
    try:
        return Outcome.model_validate(header.get("outcome"))
    except ValidationError:
        return None
