"""The strategy for classes and curves: each target's fit chooses its share of a round."""

from dataclasses import replace
from functools import partial

import numpy as np

from labelwise.numerics.arrays import Floats, cached_tiles
from labelwise.numerics.goals.feasibility import worth_trying
from labelwise.numerics.kinds.choice import Candidates
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.models.network import soft_clip
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.model.kinds import KIND_FITS
from labelwise.tasks.model.kinds.fitting import other_kinds
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.scoring.candidates import Marginals
from labelwise.tasks.selection.budget import RoundPlan, plan_round
from labelwise.tasks.selection.samplers import Picks, Sampling
from labelwise.tasks.selection.strategies.base import Picker
from labelwise.tasks.selection.strategies.model_guided import ModelGuided

_SMALLEST_ROUND = 16
_WEIGHING_ROWS = 2048


class KindGuided(ModelGuided):
    """Numeric targets beside them choose their share as `ModelGuided` does."""

    def plan(self, progress: Progress) -> RoundPlan | None:
        settings, pool = self.settings, self.pool
        most = max(KIND_FITS[type(kind)].most_rounds for kind in other_kinds(settings).values())
        labels = ((progress.budget or 0) - progress.spent) / pool.costs(pool.sample).mean()
        return plan_round(
            settings,
            progress,
            pool,
            family_key=self.family.key(pool),
            dimension=0,
            usual_rounds=int(np.clip(labels // _SMALLEST_ROUND, 1, most)),
        )

    def picker(self, sampling: Sampling, progress: Progress, fit: Fit | None) -> Picker:
        if fit is None or not fit.others or not self.steers(progress):
            return super().picker(sampling, progress, fit)
        for_numbers, share = None, len(fit.targets) / (len(fit.targets) + len(fit.others))
        # The odd row goes to each side in turn, so that rounds of one row serve both.
        if count := int(share * sampling.count + sampling.number % 2 * 0.999):
            allowance = (sampling.allowance or 0) * count / sampling.count
            settings = self.settings.model_copy(update={"batch": count})
            part = replace(sampling, settings=settings, allowance=allowance + 1e-9)
            for_numbers = super().picker(part, progress, fit)
        return partial(self._pick, sampling, progress, fit, for_numbers)

    def _pick(
        self, sampling: Sampling, progress: Progress, fit: Fit, for_numbers: Picker | None
    ) -> tuple[str, Picks]:
        pool, rng = self.pool, sampling.rng
        first = for_numbers()[1].weights if for_numbers else {}
        rows = np.array([row for row in first if row not in sampling.taken], dtype=np.int64)
        drawn = replace(sampling, taken=sampling.taken | set(first)).candidates(
            None, Marginals(0.0, 1.0)
        )
        # Some rows may turn out too dear, so a budget in cost gets spare ones.
        count = sampling.count * (1 + pool.record.has_cost) - len(rows)
        labelled, inputs = pool.encoding(fit.training.raw), pool.encoding(drawn.raw)
        failed = pool.encoding(sampling.fetch(np.array(sorted(progress.failed), dtype=np.int64)))
        left, chances = worth_trying(inputs, labelled, failed, count=count)
        prices = np.ones(len(inputs))
        prices[left] = np.maximum(pool.costs(drawn.raw[left]), 1e-9) / chances
        waiting = np.append(rows, progress.pending).astype(np.int64)
        tried = np.vstack([labelled, failed, pool.encoding(sampling.fetch(waiting))])
        places, fits = np.empty(0, dtype=np.int64), list(fit.others.values())
        for turn, each in enumerate(fits):
            if size := min(len(left), (count + (turn + sampling.number) % len(fits)) // len(fits)):
                known = np.vstack([tried, inputs[places]])
                picked = each.choose(Candidates(inputs[left], prices[left], known), size, rng)
                places, left = np.append(places, left[picked]), np.delete(left, picked)
        raw = np.vstack([sampling.fetch(rows), drawn.raw[places]])
        rows = np.append(rows, drawn.rows[places])
        if not len(kept := sampling.affordable(rows, raw, most=self.settings.batch)):
            return "model-guided", Picks({})
        weights = self._stand_for(raw[kept]) * (pool.rows - sampling.start)
        return "model-guided", Picks(dict(zip(rows[kept].tolist(), weights.tolist(), strict=True)))

    def _stand_for(self, raw: Floats) -> Floats:
        """The share of the pool that is nearest to each row, for numeric targets' estimates."""
        sample = soft_clip(self.pool.reference(_WEIGHING_ROWS), 5)
        points, counts = soft_clip(self.pool.encoding(raw), 5), np.ones(len(raw))
        for tile in cached_tiles(len(sample), len(points)):
            np.add.at(counts, squared_distances(sample[tile], points).argmin(axis=1), 1)
        return np.asarray(counts / counts.sum())
