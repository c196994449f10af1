"""The paper's samplers, stopped by a requested ε or by a budget of distinct rows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import ceil, log

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.sampling import bss
from labelwise.numerics.sampling.bss import Draw
from labelwise.numerics.sampling.certificate import Coefficients

_LARGEST_GAMMA = 0.9


@dataclass(frozen=True)
class Run:
    """Distinct rows in order of first draw; a row drawn twice has its weights added."""

    rows: Ints
    weights: Floats
    coefficients: Coefficients


@dataclass(frozen=True)
class Budget:
    """What may be spent on new rows. `free` rows may be drawn, and cost nothing."""

    allowance: float
    price: Callable[[int], float]
    free: Collection[int]
    most_draws: int

    def spend(self, draws: Iterable[Draw]) -> list[Draw]:
        """Draws up to the last row that the allowance pays for."""
        taken, seen, left = [], set(self.free), self.allowance
        for draw in islice(draws, self.most_draws):
            if draw.row not in seen:
                left -= self.price(draw.row)
                if left < 0:
                    break
                seen.add(draw.row)
            taken.append(draw)
            if left == 0:
                break
        return taken


def iid_sample_size(condition: float, dimension: int, epsilon: float, delta: float = 0.1) -> int:
    """Draws that meet Definition C.4: Lemma F.1 at a tolerance of 1/4, and Lemma F.2.

    `condition` is K_α of the sampling law: K for uniform draws and p for leverage draws.
    """
    return ceil(max(3 * condition * log(2 * dimension / delta) * 4**2, 2 * condition / epsilon))


def iid_draws(proposals: Iterable[tuple[Ints, Floats]], condition: float) -> Iterator[Draw]:
    """`proposals` gives independent rows, each with its density relative to the uniform law."""
    for rows, densities in proposals:
        for row, density in zip(rows.tolist(), densities.tolist(), strict=True):
            yield Draw(row, 1 / density, 1.0, condition)


def tally(
    draws: list[Draw], *, gamma: float | None = None, dimension: int = 0, normalise: bool = True
) -> Run:
    """Add up draws by row. `normalise` rescales them to Σβ = 1, which no fit notices."""
    sum_beta = sum(draw.beta for draw in draws)
    scale = 1 / sum_beta if normalise and draws else 1.0
    weights: dict[int, float] = {}
    for draw in draws:
        weights[draw.row] = weights.get(draw.row, 0.0) + draw.weight * scale
    return Run(
        rows=np.array(list(weights), dtype=np.int64),
        weights=np.array(list(weights.values())),
        coefficients=Coefficients(
            draws=len(draws),
            sum_beta=1.0 if normalise else sum_beta,
            max_beta_k=max((draw.beta_k for draw in draws), default=0.0) * scale,
            gamma=gamma,
            limits=bss.spectrum_limits(gamma, dimension) if gamma and sum_beta >= 1 else None,
        ),
    )


def bss_for_epsilon(
    proposals: Iterator[tuple[Ints, Floats]],
    *,
    dimension: int,
    epsilon: float,
    rng: np.random.Generator,
) -> Run:
    """Algorithm 2 as printed, at the largest γ that guarantees ε."""
    gamma = bss.gamma_for_epsilon(epsilon, dimension)
    draws, sum_beta = [], 0.0
    for draw in bss.barrier_draws(proposals, dimension=dimension, gamma=gamma, rng=rng):
        draws.append(draw)
        sum_beta += draw.beta
        if sum_beta >= 1:
            break
    return tally(draws, gamma=gamma, dimension=dimension, normalise=False)


def bss_for_budget(
    proposals: Iterator[tuple[Ints, Floats]],
    *,
    dimension: int,
    budget: Budget,
    affordable_draws: int,
    rng: np.random.Generator,
) -> Run:
    """Algorithm 2, run on past Σβ = 1 until the budget is empty.

    Running on only tightens the invariants. γ aims a little short of `affordable_draws`, and a
    run that empties the budget early is drawn again with a larger γ.
    """
    aim = 0.92 * affordable_draws
    while True:
        gamma = min(bss.gamma_for_draws(aim, dimension), _LARGEST_GAMMA)
        draws = budget.spend(
            bss.barrier_draws(proposals, dimension=dimension, gamma=gamma, rng=rng)
        )
        sum_beta = sum(draw.beta for draw in draws)
        if sum_beta >= 1 or gamma == _LARGEST_GAMMA:
            return tally(draws, gamma=gamma, dimension=dimension)
        aim *= 0.92 * sum_beta
