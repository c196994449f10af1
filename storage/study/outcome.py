"""What a model file says about itself, readable without loading the model."""

import json
import zipfile
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.records import check_format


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


class TargetOutcome(BaseModel):
    name: str
    labels: int
    description: str
    error: ErrorEstimate
    activation: str
    width: int
    # The RMS gap between the recovered network and the model, and that over the model's spread.
    recovery_residual: float
    relative_recovery_residual: float


class Outcome(BaseModel):
    key: str
    labels_key: str
    targets: list[TargetOutcome]
    certificate: Certificate | None
    guarantee: str
    # The scoring's dimension, K, K_α, ρ, C_l and C_r.
    basis: dict[str, int | float | None] | None
    warnings: list[str]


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
