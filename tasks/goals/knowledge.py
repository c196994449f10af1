"""What the labels so far say about the targets that a question names, and the rows to try next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, Ints, stream
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.goals.batch import Acquisition, Candidates
from labelwise.numerics.goals.feasibility import FailureRegion
from labelwise.numerics.goals.surrogate import Inputs, Surrogate
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import key_of
from labelwise.storage.study.settings import Settings
from labelwise.tasks.goals.search import Found, Search
from labelwise.tasks.model.beliefs import inputs_of, surrogate_of
from labelwise.tasks.model.observations import Observations
from labelwise.tasks.model.training import TrainingSet, training_set
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.workspace import Workspace

CANDIDATES = 1200

_MOST_TRIED = 256
_MOST_GREEDY_PICKS = 400
# The appeal of a row where labelling tends to fail. It is tried only when no others are left.
_SHUNNED = -1e100


@dataclass(frozen=True)
class Prices:
    """What getting a label from each raw row would cost, allowing for its chance to fail."""

    encoding: Encoding
    has_cost: bool
    failures: FailureRegion | None

    def __call__(self, raw: Floats, Z: Floats) -> Floats:
        prices = np.maximum(raw[:, -1], 1e-30) if self.has_cost else np.ones(len(raw))
        if self.failures is None:
            return prices
        return prices / (1.001 - self.failures.failure_chances(Z))

    def shuns(self, Z: Floats) -> Bools:
        return self.failures.contains(Z) if self.failures else np.zeros(len(Z), dtype=bool)

    def appeal(self, appeal: Callable[[Floats, Floats], Floats], raw: Floats) -> Floats:
        Z = self.encoding(raw)
        return np.where(self.shuns(Z)[:, None], _SHUNNED, appeal(Z, self(raw, Z)))


@dataclass(frozen=True)
class Knowledge:
    work: Workspace
    settings: Settings
    pool: Pool
    progress: Progress

    @cached_property
    def key(self) -> str:
        """Changes with anything that would change a choice or an answer."""
        progress, settings = self.progress, self.settings
        rows = sorted(progress.labels.failed), progress.pending, len(progress.rounds)
        asked = settings.model_dump(include={"target", "seed", "batch", "bounds", "log"})
        return key_of(self.pool.record.key, progress.key, rows, repr(settings.question), asked)

    @cached_property
    def training(self) -> TrainingSet:
        return training_set(self.work.compute, self.pool, self.progress, self.settings.target)

    @cached_property
    def observations(self) -> Observations:
        return Observations.of(self.pool, self.training, self.settings.target)

    @cached_property
    def labelled(self) -> Floats:
        """The labelled rows, encoded."""
        return self.pool.encoding(self.training.raw)

    @cached_property
    def inputs(self) -> Inputs:
        return inputs_of(self.observations, self.pool.encoding)

    @property
    def fewest_labels(self) -> int:
        """Of any target that the question names."""
        if not self.progress.in_hand:
            return 0
        names = self.settings.question.targets
        return min(len(self.observations.labelled(name)[1]) for name in names)

    @cached_property
    def surrogates(self) -> dict[str, Surrogate]:
        return {name: self._surrogate(name) for name in self.settings.question.targets}

    def _surrogate(self, target: str) -> Surrogate:
        labels, scale = self.training.labels, self.settings.scale_of(target)
        lines = np.flatnonzero(~np.isnan(column := labels[:, self.settings.target.index(target)]))
        readings = self.training.readings_on(lines, target, column[lines])
        return surrogate_of(self.labelled[lines], readings, self.inputs, scale)

    def search(
        self,
        acquisition: Acquisition,
        *,
        label: str,
        count: int,
        excluded: set[int],
        start: int = 0,
        highest_cost: float | None = None,
    ) -> Found:
        """Candidates from the whole pool for a batch of `count` rows."""
        appeal = partial(self._prices.appeal, acquisition.appeal)
        draws = appeal(self.pool.sample[:1]).shape[1]
        seed = int(stream(self.settings.seed, "search", len(self.progress.rounds)).integers(2**63))
        size, closed = max(CANDIDATES // draws, count), np.array(sorted(excluded), dtype=np.int64)
        search = Search(appeal, size, closed, seed, start, highest_cost)
        key = key_of(self.key, label, self.progress.budget)
        found = search.run(self.work, self.pool, label, key)
        kept = max(count, (~self._prices.shuns(self.pool.encoding(found.raw))).sum())
        return Found(found.rows[:kept], found.raw[:kept], found.mass[:kept])

    def ranked(self, acquisition: Acquisition, found: Found, count: int, tried: list[int]) -> Ints:
        """All places among the `found` rows. The first `count` are a batch beside those `tried`.

        A batch too large to pick a row at a time goes on in the order of the search's draws.
        """
        if not len(found.rows):
            return np.empty(0, dtype=np.int64)
        gone = self._gather(tried[-_MOST_TRIED:])
        raw = np.vstack([gone, found.raw[:CANDIDATES]])
        mass = np.append(np.zeros(len(gone)), found.mass[:CANDIDATES])
        Z = self.pool.encoding(raw)
        candidates = Candidates(Z, mass, self._prices(raw, Z), len(gone))
        picks = acquisition.choose(candidates, min(count, len(found.rows), _MOST_GREEDY_PICKS))
        first = np.fromiter(picks, dtype=np.int64) - len(gone)
        return np.append(first, np.setdiff1d(np.arange(len(found.rows)), first))

    @cached_property
    def _prices(self) -> Prices:
        failed = self.pool.encoding(self._gather(sorted(self.progress.failed)))
        failures = FailureRegion.fit(self.labelled, failed)
        return Prices(self.pool.encoding, self.pool.record.has_cost, failures)

    def _gather(self, rows: list[int]) -> Floats:
        return self.work.compute.gather(self.pool.array, np.array(rows, dtype=np.int64))
