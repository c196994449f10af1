"""Learn which rows lie beyond a limit, by labelling where that would settle the most doubt."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from labelwise.numerics.arrays import Floats
from labelwise.numerics.goals.batch import Candidates, Outlook, best_open
from labelwise.numerics.goals.conditions import Condition
from labelwise.numerics.goals.surrogate import Surrogate

# A Gaussian process is too sure of regions that it has not seen. Its deviations are multiplied by
# this at the start, and by 1 at the end, so that early rounds look for separate regions.
_EARLY_CAUTION = 3.0


@dataclass(frozen=True)
class Limits:
    """`left` is the share of the budget that remains after this batch."""

    conditions: tuple[Condition, ...]
    surrogates: Mapping[str, Surrogate]
    left: float

    def appeal(self, Z: Floats, price: Floats) -> Floats:
        moments = {name: each.moments(Z) for name, each in self.surrogates.items()}
        doubts = [self._log_doubt(each, *moments[each.name]) for each in self.conditions]
        return np.column_stack(doubts) - np.log(price)[:, None]

    def choose(self, candidates: Candidates, count: int) -> Iterator[int]:
        """Each pick explains the most variance at doubtful rows, as a share of each row's own."""
        Z, closed = candidates.Z, list(range(candidates.tried))
        means = {name: each.moments(Z)[0] for name, each in self.surrogates.items()}
        outlooks = {name: Outlook.of(each, Z) for name, each in self.surrogates.items()}
        for row in range(candidates.tried + count):
            if row >= candidates.tried:
                gains = [
                    self._gains(each, means[each.name], outlooks[each.name], candidates.mass)
                    for each in self.conditions
                ]
                yield (row := best_open(np.sum(gains, axis=0) / candidates.price, closed))
            for outlook in outlooks.values():
                outlook.observe(row)

    def _log_doubt(self, condition: Condition, mean: Floats, variance: Floats) -> Floats:
        """The log of each row's chance to be on the wrong side."""
        limit = self.surrogates[condition.name].forward(condition.limit)
        caution = 1 + self.left * (_EARLY_CAUTION - 1)
        return np.asarray(log_ndtr(-np.abs(mean - limit) / (caution * np.sqrt(variance))))

    def _gains(self, condition: Condition, mean: Floats, outlook: Outlook, mass: Floats) -> Floats:
        """The share of the condition's doubt that a label at each row would settle."""
        doubt = self._log_doubt(condition, mean, outlook.variance)
        weights = mass * np.exp(doubt - doubt.max()) + 1e-200
        return outlook.explained(weights / weights.sum() / (outlook.variance + outlook.noise))
