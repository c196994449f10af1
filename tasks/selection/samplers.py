"""Each sampler, run against the stored pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, RowFunction, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.goals.feasibility import FailureRegion, worth_trying
from labelwise.numerics.goals.variance_reduction import Guide, choose_batch
from labelwise.numerics.models.network import soft_clip
from labelwise.numerics.sampling import bss, sequential
from labelwise.numerics.sampling.balancing import balanced_sample
from labelwise.numerics.sampling.certificate import Coefficients
from labelwise.numerics.sampling.sequential import Budget, Run
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.runtime.workspace import Workspace
from labelwise.tasks.scoring.candidates import Drawn, Marginals, proposals, thin
from labelwise.tasks.scoring.leverage import RowScores, Scoring

_MOST_IID_DRAWS = 5_000_000
_MOST_REMEMBERED = 50_000


@dataclass(frozen=True)
class Picks:
    """Rows, each with the number of pool rows that it stands for. Some may be taken already."""

    weights: dict[int, float]
    coefficients: Coefficients | None = None
    caveat: str | None = None


@dataclass(frozen=True)
class Sampling:
    """One round's draw. `allowance` is in labels or in cost; None lets ε decide."""

    work: Workspace
    settings: Settings
    pool: Pool
    number: int
    allowance: float | None
    taken: frozenset[int]
    start: int = 0
    # Raw rows that have passed through here, to spare another read of a large pool.
    _seen: dict[int, Floats] = field(default_factory=dict)

    def fetch(self, rows: Ints) -> Floats:
        lacking = np.array([row for row in rows.tolist() if row not in self._seen], dtype=np.int64)
        self._seen.update(
            zip(lacking.tolist(), self.work.compute.gather(self.pool.array, lacking), strict=True)
        )
        return np.array([self._seen[row] for row in rows.tolist()]).reshape(
            -1, self.pool.array.width
        )

    def _remember(self, drawn: Drawn) -> None:
        if len(self._seen) < _MOST_REMEMBERED:
            self._seen.update(zip(drawn.rows.tolist(), drawn.raw, strict=True))

    @property
    def rng(self) -> np.random.Generator:
        return stream(self.settings.seed, "round", self.number)

    @property
    def count(self) -> int:
        """The labels that the allowance buys, for a sampler that leans towards cheap rows."""
        roots = np.sqrt(self.pool.costs(self.pool.sample))
        count = max(1, int((self.allowance or 0) * (1 / roots).mean() / roots.mean()))
        return min(count, self.settings.batch or count)

    def affordable(self, rows: Ints, raw: Floats, *, most: int | None) -> Ints:
        """The places of the rows that are kept, in order, while they can be paid for."""
        left, kept = self.allowance or 0, list[int]()
        for place, cost in enumerate(self.pool.costs(raw).tolist()):
            if cost <= left and len(kept) != most:
                left -= cost
                kept.append(place)
        self._seen.update(zip(rows[kept].tolist(), raw[kept], strict=True))
        return np.array(kept, dtype=np.int64)

    def barrier(self, scoring: Scoring) -> Picks:
        """Algorithm 2."""
        dimension, epsilon = scoring.whitener.rank, self.settings.epsilon or 0
        if self.allowance is None:
            draws = bss.expected_draws(bss.gamma_for_epsilon(epsilon, dimension), dimension)
        else:
            draws = self.count + len(self.taken)
        drawn, prices = self._proposals(scoring.leverage, bulk=4 * draws)
        vectors = ((part.rows, scoring.vectors(part.raw)) for part in drawn)
        if self.allowance is None:
            run = sequential.bss_for_epsilon(
                vectors, dimension=dimension, epsilon=epsilon, rng=self.rng
            )
            return self._from_run(run)
        budget = self._budget(prices, dimension)
        # A rehearsal with leverage draws shows how many draws the budget pays for.
        rehearsal = budget.spend(sequential.iid_draws(((p.rows, p.scores) for p in drawn), 1.0))
        run = sequential.bss_for_budget(
            vectors,
            dimension=dimension,
            budget=budget,
            affordable_draws=len(rehearsal),
            rng=self.rng,
        )
        return self._filled(self._from_run(run))

    def independent(self, scores: RowScores | None, scoring: Scoring | None) -> Picks:
        """The paper's i.i.d. samplers: by `scores`, or uniform."""
        dimension = scoring.whitener.rank if scoring else 1
        condition = scoring.leverage.maximum if scoring and scores is None else dimension
        if self.allowance is None:
            size = sequential.iid_sample_size(condition, dimension, self.settings.epsilon or 0)
            if size > min(_MOST_IID_DRAWS, 3 * self.pool.rows):
                raise InputError(
                    f"The {self.settings.sampler} sampler needs {size:,} draws for this "
                    f"--epsilon, which would label nearly all {self.pool.rows:,} rows or is more "
                    "than can be held. Use --sampler bss, or give --budget."
                )
        else:
            size = 2 * (self.count + len(self.taken))
        drawn, prices = self._proposals(scores, bulk=size)
        mean = scores.mean if scores else 1.0
        draws = sequential.iid_draws(((part.rows, part.scores / mean) for part in drawn), condition)
        if self.allowance is None:
            return self._from_run(sequential.tally(list(islice(draws, size))))
        picks = self._from_run(sequential.tally(self._budget(prices, dimension).spend(draws)))
        if scores is None and not self.pool.record.has_cost:
            # Equal weights make it sampling without replacement, which is never worse.
            equal = dict.fromkeys(picks.weights, self.pool.rows / len(picks.weights))
            picks = replace(picks, weights=equal)
        return self._filled(picks)

    def pivotal(
        self,
        scores: RowScores | None,
        scoring: Scoring | None = None,
        failures: FailureRegion | None = None,
    ) -> Picks:
        """Spread over the inputs, and balanced in the basis of `scoring` if there is one."""
        # Enough weight on leverage that a row with a direction to itself is certain to be picked.
        dimension = scoring.whitener.rank if scoring else 1
        share = float(np.clip(dimension / self.count, 0.5, 0.99)) if scores else 0.0
        marginals = Marginals(share, scores.mean if scores else 1.0)
        candidates = self.candidates(scores, marginals)
        if not len(candidates.rows):
            return Picks({})
        if failures:
            inputs = self.pool.encoding(candidates.raw)
            candidates = candidates[failures.avoid(inputs, count=self.count)]
        costs, rng = self.pool.costs(candidates.raw), self.rng
        sample = balanced_sample(
            soft_clip(self.pool.encoding(candidates.raw), 5),
            marginals(candidates.scores) / candidates.chances / np.sqrt(costs),
            self.count,
            vectors=(lambda places: scoring.vectors(candidates.raw[places])) if scoring else None,
            rng=rng,
        )
        order = rng.permutation(len(sample.positions))
        picked = candidates[sample.positions[order]]
        return self._within_allowance(picked, 1 / (picked.chances * sample.probabilities[order]))

    def by_model(
        self,
        guides: Sequence[Guide],
        scores: RowScores,
        scorer: RowFunction,
        labelled: Floats,
        failed: Floats,
    ) -> Picks:
        candidates = self.candidates(scores, Marginals(0.5, scores.mean))
        if not len(candidates.rows):
            return Picks({})
        # A row with a stray input looks the most informative, but its label would be set aside.
        if (usual := ~self.pool.encoding.clipped(candidates.raw).any(axis=1)).sum() >= self.count:
            candidates = candidates[np.flatnonzero(usual)]
        costs = self.pool.costs(candidates.raw) if self.pool.record.has_cost else None
        if (unscored := candidates.scores == 0).any():
            candidates.scores[unscored] = scorer(candidates.raw[unscored])
        stands_for = 1 / candidates.chances
        inputs, count = self.pool.encoding(candidates.raw), self.count * (1 if costs is None else 2)
        if len(failed):
            # A region that always fails stays the most uncertain, and would draw every pick. So
            # it is left out, failed rows count as seen, and a row's price allows for failing.
            kept, chances = worth_trying(inputs, labelled, failed, count=count)
            candidates, inputs, stands_for = candidates[kept], inputs[kept], stands_for[kept]
            costs = (1 if costs is None else costs[kept]) / chances
            labelled = np.vstack([labelled, failed])
        picked, mass = choose_batch(
            list(guides),
            inputs,
            candidate_mass=stands_for / stands_for.sum(),
            scores=candidates.scores,
            labelled=labelled,
            count=count,
            cost=costs,
            rng=self.rng,
        )
        return self._within_allowance(candidates[picked], mass / mass.sum() * stands_for.sum())

    def candidates(self, scores: RowScores | None, marginals: Marginals) -> Drawn:
        return thin(
            self.work.compute,
            self.pool,
            scores,
            marginals,
            seed=self.settings.seed,
            number=self.number,
            picks=self.count,
            taken=np.array(sorted(self.taken), dtype=np.int64),
            start=self.start,
            highest_cost=self.allowance or 0,
        )

    def _within_allowance(self, picked: Drawn, weights: Floats) -> Picks:
        """Keep rows in order while they can be paid for. Rows taken before stand for themselves."""
        kept = self.affordable(picked.rows, picked.raw, most=self.settings.batch)
        stretched = weights[kept] * weights.sum() / weights[kept].sum()
        earlier = dict.fromkeys((row for row in sorted(self.taken) if row >= self.start), 1.0)
        return Picks(
            dict(zip(picked.rows[kept].tolist(), stretched.tolist(), strict=True)) | earlier
        )

    def _proposals(
        self, scores: RowScores | None, *, bulk: int
    ) -> tuple[Iterator[Drawn], dict[int, float]]:
        """The proposals, and the prices of those that have been proposed so far."""
        prices: dict[int, float] = {}

        def priced() -> Iterator[Drawn]:
            compute, seed = self.work.compute, self.settings.seed
            for part in proposals(
                compute, self.pool, scores, seed=seed, number=self.number, bulk=bulk
            ):
                if self.pool.record.has_cost:
                    prices.update(zip(part.rows.tolist(), part.raw[:, -1].tolist(), strict=True))
                self._remember(part)
                yield part

        return priced(), prices

    def _budget(self, prices: dict[int, float], dimension: int) -> Budget:
        most_draws = 8 * (self.count + len(self.taken) + dimension)
        if self._counts_rows:
            return Budget(self.count, lambda row: 1.0, self.taken, most_draws)
        return Budget(self.allowance or 0, lambda row: prices.get(row, 1.0), self.taken, most_draws)

    @property
    def _counts_rows(self) -> bool:
        """Whether the round ends at a number of rows, and not at a cost."""
        return not self.pool.record.has_cost or self.count == self.settings.batch

    def _from_run(self, run: Run) -> Picks:
        weights = (run.weights * self.pool.rows).tolist()
        return Picks(dict(zip(run.rows.tolist(), weights, strict=True)), run.coefficients)

    def _filled(self, picks: Picks) -> Picks:
        """When draws keep hitting the same rows, as near the pool's size, spread out the rest."""
        short = self.count - len(picks.weights.keys() - self.taken)
        if not self._counts_rows or short <= 0:
            return picks
        settings = self.settings.model_copy(update={"batch": short})
        rest = replace(self, settings=settings, taken=self.taken | picks.weights.keys()).pivotal(
            None
        )
        share = short / self.count
        return Picks(
            {
                row: (1 - share) * picks.weights.get(row, 0) + share * rest.weights.get(row, 0)
                for row in picks.weights | rest.weights
            },
            caveat="the budget is so near the pool's size that the last rows were not drawn",
        )
