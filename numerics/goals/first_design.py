"""Spread the first labels out, before there are enough of them to steer by."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.goals.batch import Candidates, Outlook, best_open
from labelwise.numerics.goals.surrogate import Inputs, prior_kernel
from labelwise.numerics.models.gp.posterior import condition


@dataclass(frozen=True)
class FirstDesign:
    """Rows that tell most about the rest under the prior, which also balances the categories.

    With `to_the_edges`, the rows that are least known: rare events lie at the edges of a pool.
    """

    inputs: Inputs
    labelled: Floats
    to_the_edges: bool

    def appeal(self, Z: Floats, price: Floats) -> Floats:
        uniform = -np.log(price)
        if not self.to_the_edges:
            return uniform[:, None]
        reach = np.sqrt(np.square(self.inputs.warp(Z)).sum(axis=1))
        return np.column_stack([uniform, uniform + 2 * reach])

    def choose(self, candidates: Candidates, count: int) -> Iterator[int]:
        kernel, closed = prior_kernel(self.inputs), list(range(candidates.tried))
        known = condition(kernel, self.labelled, anchors=256) if len(self.labelled) else None
        outlook = Outlook(kernel, known, candidates.Z)
        for row in closed:
            outlook.observe(row)
        for _ in range(count):
            worth = outlook.variance if self.to_the_edges else outlook.explained(candidates.mass)
            yield (row := best_open(worth / candidates.price, closed))
            outlook.observe(row)
