"""What a model keeps of its study's rows, to give probabilities and shares without the pool."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.storage.pool.record import read_pool_record
from labelwise.storage.pool.stored import Pool, open_pool
from labelwise.storage.records import Arrays, nest, unnest
from labelwise.storage.study.folder import Study
from labelwise.tasks.model.training import TrainingSet, training_set
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.runtime.compute import Compute

SAMPLE_CELLS = 2**18
_FEWEST_ROWS = 512


class WeightedRows(NamedTuple):
    """Raw rows, and how many of the pool's rows each stands for."""

    raw: Floats
    mass: Floats


@dataclass(frozen=True)
class Observations:
    """The labelled rows, and a uniform `sample` of the pool. All rows are raw.

    `labels` is (rows, targets), with NaN for a missing one. The first `inside` rows are the pool's.
    `census` holds, by condition, rows drawn from the whole pool to count those that meet it.
    """

    raw: Floats
    labels: Floats
    targets: list[str]
    inside: int
    sample: Floats
    pool_rows: int
    # Like `labels`: -1 where the truth lies below the label, 1 where above, and 0 if it is exact.
    sides: Ints
    census: dict[str, WeightedRows] = field(default_factory=dict)

    @classmethod
    def of(cls, pool: Pool, training: TrainingSet, targets: Sequence[str]) -> Self:
        width = training.raw.shape[1]
        sample = pool.sample[: max(_FEWEST_ROWS, SAMPLE_CELLS // width), :width]
        inside = int((training.rows >= 0).sum())
        sides = training.sides(targets)
        return cls(training.raw, training.labels, list(targets), inside, sample, pool.rows, sides)

    def labelled(self, target: str) -> tuple[Floats, Floats]:
        """The rows that have a label for the target, and those labels."""
        labels = self.labels[:, self.targets.index(target)]
        return self.raw[~np.isnan(labels)], labels[~np.isnan(labels)]

    def sides_of(self, target: str) -> Ints:
        """For each of those labels."""
        column = self.targets.index(target)
        return np.asarray(self.sides[~np.isnan(self.labels[:, column]), column])

    def in_pool(self, target: str) -> tuple[Floats, Floats]:
        """Those of them that are the pool's."""
        count = (~np.isnan(self.labels[: self.inside, self.targets.index(target)])).sum()
        raw, labels = self.labelled(target)
        return raw[:count], labels[:count]

    def unlabelled(self, target: str) -> WeightedRows:
        """The sample as one of the rows that have no label for the target."""
        known, kept = Counter(row.tobytes() for row in self.in_pool(target)[0]), []
        others = self.pool_rows - known.total()
        for place, row in enumerate(self.sample):
            if known[cells := row.tobytes()]:
                known[cells] -= 1
            else:
                kept.append(place)
        return WeightedRows(self.sample[kept], np.full(len(kept), others / max(len(kept), 1)))

    def to_arrays(self) -> Arrays:
        arrays = {name: np.asarray(value) for name, value in vars(self).items() if name != "census"}
        for place, rows in enumerate(self.census.values()):
            arrays |= nest(f"census/{place}", rows._asdict())
        return arrays | {"conditions": np.array(list(self.census), dtype=str)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self | None:
        """None for a model of format 1, which kept none."""
        if not arrays:
            return None
        return cls(
            raw=arrays["raw"],
            labels=arrays["labels"],
            targets=arrays["targets"].tolist(),
            inside=int(arrays["inside"]),
            sample=arrays["sample"],
            pool_rows=int(arrays["pool_rows"]),
            sides=arrays["sides"],
            census={
                condition: WeightedRows(**unnest(f"census/{place}", arrays))
                for place, condition in enumerate(arrays["conditions"].tolist())
            },
        )


def stored_observations(study: Study) -> Observations | None:
    """For a model of format 1: from its study, if the stored pool is still at hand."""
    record, settings = read_pool_record(study.path), study.manifest().settings
    if not (pool := record and open_pool(study, record)):
        return None
    training = training_set(Compute(), pool, progress_of(study, settings), settings.target)
    return Observations.of(pool, training, settings.target)
