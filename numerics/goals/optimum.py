"""Seek the best rows, by the expected improvement of each and its chance to meet requirements."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr

from labelwise.numerics.arrays import Floats
from labelwise.numerics.goals.batch import Candidates, Outlook, best_open
from labelwise.numerics.goals.pareto import corners, on_front, raised
from labelwise.numerics.goals.question import Question
from labelwise.numerics.goals.surrogate import Surrogate
from labelwise.numerics.models.gp.matern import squared_distances

Moments = Mapping[str, tuple[Floats, Floats]]

# One pick in so many tries to beat the best row. The others try to beat all but this share.
_BOLD_EVERY = 3
_GOOD_SHARE = 0.1
# Deviations are multiplied by the first at the start, and by the second in the last batch.
_EARLY, _LATE = 1.5, 0.6
# A row at such a squared distance from a labelled one is half a repeat of it: to find more good
# rows, and to beat the best.
_NEAR, _SAME = 0.1, 1e-8
# How far below the front's worst value, in the labels' deviations, an objective still counts.
_FLOOR_MARGIN = 0.5
_EVEN = np.log(0.5)
# Appeals are multiplied by this to draw the leading rows, with nothing left to luck.
_NO_LUCK = 1e9
_MOST_NEIGHBOURS = 2048


@dataclass(frozen=True)
class Optimum:
    """`labelled` holds the encoded labelled rows. `left` is the budget's share after this batch."""

    question: Question
    surrogates: Mapping[str, Surrogate]
    labelled: Floats
    left: float

    def appeal(self, Z: Floats, price: Floats) -> Floats:
        """The best predictions, the highest worth, and two draws by worth for a varied batch."""
        moments = self.moments(Z)
        worth = self.worth(moments, self.bar) - np.log(price)
        draws = [_NO_LUCK * self.expected(moments), _NO_LUCK * worth, worth, worth / 5]
        return np.column_stack(draws)

    def choose(self, candidates: Candidates, count: int) -> Iterator[int]:
        """Some picks try to beat the best row, and the others to find more rows as good.

        The budget's last batch starts with the row that is predicted to be best.
        """
        Z, closed, bar = candidates.Z, list(range(candidates.tried)), self.bar
        moments, cost = dict(self.moments(Z)), np.log(candidates.price)
        outlooks = {name: Outlook.of(each, Z) for name, each in self.surrogates.items()}
        neighbours = self.labelled[:: -(-len(self.labelled) // _MOST_NEIGHBOURS)]
        gaps = squared_distances(Z, neighbours).min(axis=1)
        for row in range(candidates.tried + count):
            if (step := row - candidates.tried) >= 0:
                if step == 0 and not self.left:
                    worth = self.expected(moments)
                elif (len(self.labelled) + step) % _BOLD_EVERY == 0 or self._good is None:
                    worth = self.worth(moments, bar) + _novelty(gaps, _SAME) - cost
                else:
                    worth = self.worth(moments, self._good) + _novelty(gaps, _NEAR) - cost
                yield (row := best_open(worth, closed))
                if self.log_chance(moments)[row] > _EVEN:
                    bar = raised(bar, self.signed_means(moments)[row])
            gaps = np.minimum(gaps, np.square(Z - Z[row]).sum(axis=1))
            for name, outlook in outlooks.items():
                outlook.observe(row)
                moments[name] = moments[name][0], outlook.variance

    def moments(self, Z: Floats) -> Moments:
        return {name: each.moments(Z) for name, each in self.surrogates.items()}

    def signed_means(self, moments: Moments) -> Floats:
        """(rows, objectives), with higher better."""
        return np.column_stack([sign * moments[name][0] for name, sign in self.question.objectives])

    def log_chance(self, moments: Moments) -> Floats:
        """That a measurement of each row would meet every requirement."""
        total = np.zeros(len(self.signed_means(moments)))
        for each in self.question.requirements:
            surrogate, (mean, variance) = self.surrogates[each.name], moments[each.name]
            margin = each.sign * (mean - surrogate.forward(each.limit))
            total += log_ndtr(margin / np.sqrt(variance + surrogate.kernel.noise))
        return total

    def worth(self, moments: Moments, bar: Floats) -> Floats:
        """The log of the expected gain over the corner where that is largest."""
        chance = self.log_chance(moments)
        if not len(self._feasible):
            return chance
        gains = np.zeros((len(bar), len(chance)))
        for levels, (name, sign) in zip(bar.T, self.question.objectives, strict=True):
            mean, variance = moments[name]
            deviation = np.sqrt(variance) * (_LATE + self.left * (_EARLY - _LATE))
            gains += log_improvement(sign * mean - levels[:, None], deviation)
        return np.asarray(gains.max(axis=0) + chance)

    def expected(self, moments: Moments) -> Floats:
        """Ranks rows by their predictions alone, with those likely to meet requirements first."""
        lead = (self.signed_means(moments) - self.bar[:, None]).min(axis=2).max(axis=0)
        return np.asarray(lead + 1e3 * np.minimum(self.log_chance(moments) - _EVEN, 0))

    @cached_property
    def bar(self) -> Floats:
        """(corners, objectives): what there is to beat. It is set by estimates, not by luck."""
        values = self._feasible
        if not len(values):
            values = self.signed_means(self.moments(self.labelled)).min(axis=0, keepdims=True)
        front = values[on_front(values)]
        return corners(front, front.min(axis=0) - _FLOOR_MARGIN)

    @cached_property
    def _feasible(self) -> Floats:
        moments = self.moments(self.labelled)
        return np.asarray(self.signed_means(moments)[self.log_chance(moments) > _EVEN])

    @cached_property
    def _good(self) -> Floats | None:
        if self._feasible.shape[1] > 1 or not len(self._feasible):
            return None
        return np.asarray(np.quantile(self._feasible, 1 - _GOOD_SHARE, axis=0, keepdims=True))


def _novelty(gaps: Floats, near: float) -> Floats:
    return np.log(gaps / (gaps + near) + 1e-12)


def log_improvement(lead: Floats, deviation: Floats) -> Floats:
    """log E max(0, lead + deviation·N(0, 1)), which stays finite far into the tail."""
    z = lead / deviation
    size = np.minimum(np.abs(z), 1e4)
    # E max(0, N − s) = φ(s)(1 − s·Mills(s)), and a positive lead adds itself to that.
    mills = np.sqrt(np.pi / 2) * erfcx(size / np.sqrt(2))
    tail = np.log((1 - size * mills) / np.sqrt(2 * np.pi)) - z**2 / 2
    ahead = np.log(np.maximum(z, 0) + np.exp(np.maximum(tail, -700)))
    return np.asarray(np.where(z > 0, ahead, tail) + np.log(deviation))
