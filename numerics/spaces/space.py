"""A whole input space: drawing rows from it, or listing its combinations."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from labelwise.numerics.arrays import Bools, Ints, stream, tiles
from labelwise.numerics.errors import InputError
from labelwise.numerics.spaces.constraints import Constraint, parse_constraint
from labelwise.numerics.spaces.dependence import Copula, Mixture, parse_correlations, parse_mixture
from labelwise.numerics.spaces.distributions import Choice, Distribution, Integer, Values
from labelwise.numerics.spaces.entries import parse_distribution

Columns = dict[str, Values]

LEAST_SHARE = 1e-4
_LISTS = ("constraints", "correlations", "mixtures")
_BATCH = 16_384
_TRIAL_BATCHES, _ENOUGH_KEPT = 32, 200


@dataclass(frozen=True)
class Space:
    laws: Mapping[str, Distribution]
    constraints: Sequence[Constraint] = ()
    correlations: Sequence[Copula] = ()
    mixtures: Sequence[Mixture] = ()

    def draw(self, rows: int, seed: int, block: int) -> Columns:
        """Fewer rows of a block are the first of more. `kept_share` must have passed."""
        if not self.constraints:
            return self._unconstrained(rows, seed, "pool", block)
        kept, missing = [], rows
        for attempt in count():
            drawn = self._unconstrained(_BATCH, seed, "constrained pool", block, attempt)
            chosen = np.flatnonzero(self._verdicts(drawn).all(axis=0))[:missing]
            kept.append({name: values[chosen] for name, values in drawn.items()})
            if not (missing := missing - len(chosen)):
                break
        return {name: np.concatenate([part[name] for part in kept]) for name in self.laws}

    def kept_share(self) -> float:
        """The share of draws that meet the constraints. Too small a one is refused."""
        verdicts: list[Bools] = []
        kept = 0
        while self.constraints and kept < _ENOUGH_KEPT and len(verdicts) < _TRIAL_BATCHES:
            verdicts.append(self._verdicts(self._unconstrained(_BATCH, 0, "trial", len(verdicts))))
            kept += int(verdicts[-1].all(axis=0).sum())
        if kept < LEAST_SHARE * _BATCH * len(verdicts):
            tried = np.concatenate(verdicts, axis=1)
            raise self._blame(tried, LEAST_SHARE * tried.shape[1], "random draws")
        return kept / (_BATCH * len(verdicts)) if verdicts else 1.0

    def _unconstrained(self, rows: int, seed: int, purpose: str, *place: int) -> Columns:
        columns: Columns = {}
        groups: list[Copula | Mixture] = [*self.correlations, *self.mixtures]
        for number, group in enumerate(groups):
            columns |= group.draw(rows, stream(seed, f"{purpose} group", *place, number))
        for number, (name, law) in enumerate(self.laws.items()):
            if name not in columns:
                columns[name] = law.draw(rows, stream(seed, purpose, *place, number))
        return {name: columns[name] for name in self.laws}

    def _verdicts(self, columns: Columns) -> Bools:
        """(constraints, rows)."""
        rows = len(next(iter(columns.values())))
        return np.array([each.holds(columns) for each in self.constraints], bool).reshape(-1, rows)

    def _blame(self, verdicts: Bools, needed: float, tried: str) -> InputError:
        """Name constraints that leave too few rows, and of which none can be spared for that."""
        guilty = list(np.argsort(-verdicts.sum(axis=1), kind="stable"))
        for suspect in list(guilty):
            others = [each for each in guilty if each != suspect]
            if others and verdicts[others].all(axis=0).sum() < needed:
                guilty = others
        kept = int(verdicts[guilty].all(axis=0).sum())
        texts = " and ".join(repr(self.constraints[each].text) for each in sorted(guilty))
        subject = (
            f"constraints {texts} together leave" if guilty[1:] else f"constraint {texts} leaves"
        )
        equation = ' For parts that add up to a total, use "mixtures".' * ("==" in texts)
        return InputError(
            f"The {subject} {'almost no' if kept else 'no'} rows: {kept:,} of "
            f"{verdicts.shape[1]:,} {tried}. Correct that, or narrow the ranges of the inputs to "
            f"where it can hold.{equation}"
        )

    @property
    def _finite(self) -> dict[str, Choice | Integer]:
        return {name: law for name, law in self.laws.items() if isinstance(law, Choice | Integer)}

    @property
    def combination_count(self) -> float:
        """Before constraints. Infinite unless all combinations are equally likely."""
        finite = self._finite.values()
        has_weights = any(isinstance(law, Choice) and len(set(law.shares)) > 1 for law in finite)
        if len(finite) < len(self.laws) or has_weights or self.correlations:
            return math.inf
        return math.prod(law.count for law in finite)

    def combinations(self) -> Ints:
        """The numbers of the combinations that are allowed, ascending."""
        numbers, verdicts = [], []
        for tile in tiles(total := int(self.combination_count), 2**17):
            tried = np.arange(tile.start, min(tile.stop, total))
            columns = self.combination(tried)
            mixed = np.all(
                [np.ones(len(tried)), *(each.holds(columns) for each in self.mixtures)], 0
            )
            verdicts.append(self._verdicts(columns)[:, mixed])
            numbers.append(tried[mixed][verdicts[-1].all(axis=0)])
        if self.constraints and sum(map(len, numbers)) < 2:
            raise self._blame(np.concatenate(verdicts, axis=1), 2, "combinations")
        return np.concatenate(numbers)

    def combination(self, numbers: Ints) -> Columns:
        columns = {}
        for name, law in reversed(self._finite.items()):
            numbers, places = np.divmod(numbers, law.count)
            columns[name] = law.nth(places)
        return {name: columns[name] for name in self.laws}

    def numbers_of(self, columns: Columns) -> Ints:
        """The inverse of `combination`."""
        numbers = np.zeros(1, dtype=np.int64)
        for name, law in self._finite.items():
            order = np.argsort(values := law.nth(np.arange(law.count)))
            numbers = numbers * law.count + order[np.searchsorted(values[order], columns[name])]
        return numbers

    def exclusion(self, columns: Columns) -> tuple[int, str] | None:
        """The first of these rows that a mixture or a constraint excludes, and which one."""
        rules = {f"the mixture of {list(each.laws)}": each.holds for each in self.mixtures}
        rules |= {f"the constraint {each.text!r}": each.holds for each in self.constraints}
        for cause, holds in rules.items():
            if not (passed := holds(columns)).all():
                return int(passed.argmin()), cause
        return None


def parse_space(entries: Mapping[str, Any]) -> Space:
    """From the content of an inputs file. An input may itself be called `constraints`."""
    inputs = dict(entries)
    lists = {
        name: inputs.pop(name)
        for name in _LISTS
        if name in inputs
        and not (isinstance(inputs[name], Mapping) and "distribution" in inputs[name])
    }
    lists = {name: each if isinstance(each, list) else [each] for name, each in lists.items()}
    for name, entry in inputs.items():
        for stray in entry.keys() & set(_LISTS) if isinstance(entry, Mapping) else ():
            raise InputError(
                f"In TOML, {stray!r} belongs to the table [{name}] above it. Move it to the top "
                "of the file."
            )
    if not inputs:
        raise InputError("There is no input. Add a distribution for each one.")
    laws = {name: parse_distribution(name, entry) for name, entry in inputs.items()}
    mixtures = [parse_mixture(entry, laws) for entry in lists.get("mixtures", ())]
    copulas = [parse_correlations(pairs, laws)] if (pairs := lists.get("correlations")) else []
    tied = Counter(
        name for groups in (copulas, mixtures) for group in groups for name in group.laws
    )
    for name in (name for name, times in tied.items() if times > 1):
        raise InputError(
            f"{name!r} is a part of a mixture, so it cannot be correlated or a part of another. "
            "Take it out of one of them."
        )
    constraints = [parse_constraint(str(text), laws) for text in lists.get("constraints", ())]
    return Space(laws, constraints, copulas, mixtures)
