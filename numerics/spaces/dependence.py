"""Inputs that are drawn together: correlated ones, and the parts of a mixture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from labelwise.numerics.arrays import Bools, Floats
from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.spaces.distributions import Choice, Distribution, Integer, Uniform, Values
from labelwise.numerics.spaces.entries import is_number

Laws = Mapping[str, Distribution]

_BATCH = 4096


@dataclass(frozen=True)
class Copula:
    """A Gaussian copula: each input keeps its own distribution."""

    laws: Laws
    root: Floats  # of the normal scores' correlation matrix

    def draw(self, rows: int, rng: np.random.Generator) -> dict[str, Values]:
        scores = rng.standard_normal((rows, len(self.laws)))
        # Not a matrix product, whose last digits depend on the BLAS and the number of rows.
        mixed = sum(np.outer(weights, z) for weights, z in zip(self.root.T, scores.T, strict=True))
        shares = ndtr(mixed).clip(1e-16, 1 - 2e-16)
        pairs = zip(self.laws.items(), shares, strict=True)
        return {name: law.quantile(share) for (name, law), share in pairs}


def parse_correlations(entries: Sequence[Any], laws: Laws) -> Copula:
    example = '{inputs = ["height", "weight"], rank = 0.7}'
    ranks: dict[tuple[str, ...], float] = {}
    for entry in entries:
        names, rank = _group(entry, "inputs", "rank", laws, f"correlation as {example}")
        if len(names) != 2 or not -1 < rank < 1 or tuple(sorted(names)) in ranks:
            raise InputError(
                f"The correlation of {names} needs two inputs and a rank between -1 and 1, "
                f"exclusive, given once. Write it as {example}."
            )
        ranks[tuple(sorted(names))] = rank
    linked = [name for name in laws if any(name in pair for pair in ranks)]
    for name in linked:
        if isinstance(law := laws[name], Choice) and law.are_categories:
            raise InputError(f'Categories have no order to correlate. Make {name!r} "levels".')
    matrix = np.eye(len(linked))
    for pair, rank in ranks.items():
        i, j = map(linked.index, pair)
        # Pearson's coefficient of the normal scores that gives this coefficient of Spearman's.
        matrix[i, j] = matrix[j, i] = 2 * np.sin(np.pi * rank / 6)
    for count in range(3, len(linked) + 1):
        if np.linalg.eigvalsh(matrix[:count, :count])[0] < 1e-12:
            raise InputError(
                f"The correlations of {linked[count - 1]!r} contradict those among "
                f"{linked[: count - 1]}; a pair that is not listed has none. Weaken them, or list "
                "the other pairs."
            )
    return Copula({name: laws[name] for name in linked}, np.linalg.cholesky(matrix))


@dataclass(frozen=True)
class Mixture:
    """Uniform over all the ways in which parts within their ranges add up to the total.

    The parts are drawn independently with densities proportional to exp(-tilt x). Their product
    is constant where the sum is, so any tilt gives the uniform law. With the tilt that makes the
    total their mean sum, few draws are rejected, however many the parts and tight their ranges.
    """

    laws: Mapping[str, Uniform | Integer]
    constants: Mapping[str, float]
    total: float

    @property
    def left(self) -> float:
        """For the parts that vary to share."""
        return self.total - sum(self.constants.values())

    def draw(self, rows: int, rng: np.random.Generator) -> dict[str, Values]:
        # The widest part takes what the others leave. An integer can only do so among integers.
        laws = dict(sorted(self.laws.items(), key=lambda item: _width_order(item[1])))
        whole = np.array([isinstance(law, Integer) for law in laws.values()])
        low, high = np.array([(law.low, law.high) for law in laws.values()], dtype=float).T
        # The floor of a draw from [0, n + 1) has the same tilt over the integers 0 to n.
        spare, spans = self.left - low.sum(), high - low + whole
        tilt = _tilt(spans, whole, spare)
        kept: list[Floats] = []
        while sum(map(len, kept)) < rows:
            shares = rng.random((_BATCH, len(laws)))
            parts = -np.log1p(shares[:, 1:] * np.expm1(-abs(tilt) * spans[1:])) / abs(tilt)
            parts = parts if tilt > 0 else spans[1:] - parts
            parts = np.where(whole[1:], np.minimum(np.floor(parts), spans[1:] - 1), parts)
            rest, most = spare - parts.sum(axis=1), high[0] - low[0]
            from_peak = rest if tilt > 0 else most - rest
            accepted = (
                (rest >= 0) & (rest <= most) & (-np.log1p(-shares[:, 0]) >= abs(tilt) * from_peak)
            )
            kept.append(np.column_stack([rest, parts])[accepted])
        columns = zip(laws, (np.concatenate(kept)[:rows] + low).T, whole, strict=True)
        return {
            name: x.round().astype(np.int64) if is_whole else x for name, x, is_whole in columns
        }

    def holds(self, columns: Mapping[str, Values]) -> Bools:
        added = np.sum([columns[name] for name in self.laws], axis=0)
        return np.asarray(np.isclose(added, self.left, rtol=1e-9, atol=1e-12 * (self.left == 0)))


def _width_order(law: Uniform | Integer) -> tuple[bool, float]:
    return isinstance(law, Integer), law.low - law.high


def _tilt(spans: Floats, whole: Bools, spare: float) -> float:
    """Never quite zero, where the formulas are 0/0."""

    def mean(tilt: float, span: Any) -> Any:
        return 1 / tilt + span * np.exp(-tilt * span) / np.expm1(-tilt * span)

    most = (spans - whole).sum()
    wanted, least = min(spare, most - spare), 1e-4 / spans.max()

    def excess(tilt: float) -> float:
        return float((mean(tilt, spans) - whole * mean(tilt, 1.0)).sum() - wanted)

    tilt = (
        least if excess(least) <= 0 else brentq(excess, least, 2 * len(spans) / wanted, xtol=least)
    )
    return float(tilt if spare <= most / 2 else -tilt)


def parse_mixture(entry: Any, laws: Laws) -> Mixture:
    example = '{parts = ["cement", "sand", "water"], total = 100}'
    names, total = _group(entry, "parts", "total", laws, f"mixture as {example}")
    varying, constants = {}, {}
    for name in names:
        law = laws[name]
        if isinstance(law, Integer) or (isinstance(law, Uniform) and not law.log):
            varying[name] = law
        elif isinstance(law, Choice) and law.count == 1 and not law.are_categories:
            constants[name] = float(law.values[0])
        else:
            raise InputError(
                f"A part of a mixture is uniform, integer or constant, and {name!r} is not. For "
                f"levels, write the constraint '{' + '.join(names)} == {total:g}'."
            )
    mixture = Mixture(varying, constants, total)
    low = sum(law.low for law in varying.values()) + sum(constants.values())
    high = sum(law.high for law in varying.values()) + sum(constants.values())
    margin = 1e-9 * (high - low)
    if len(varying) < 2 or not low + margin < total < high - margin:
        raise InputError(
            f"The mixture of {names} leaves no choice of how to add up to {total:g}: its parts "
            f"add up to between {low:g} and {high:g}, and two must vary. Correct their ranges."
        )
    widths = [law.high - law.low for law in varying.values() if isinstance(law, Uniform)]
    if any(isinstance(law, Integer) for law in varying.values()) and (
        max(widths) < 1 if widths else mixture.left % 1
    ):
        raise InputError(
            f"The integers in the mixture of {names} leave remainders that no part can take. Give "
            "a whole total, or a uniform part whose range is at least 1 wide."
        )
    return mixture


def _group(entry: Any, listed: str, number: str, laws: Laws, form: str) -> tuple[list[str], float]:
    if not (
        isinstance(entry, Mapping)
        and entry.keys() == {listed, number}
        and isinstance(entry[listed], list)
        and is_number(entry[number])
    ):
        raise InputError(f"Cannot read {entry!r}. Write each {form}.")
    names = [str(name) for name in entry[listed]]
    for name in names:
        if name not in laws:
            raise InputError(f"{name!r} in {names} is no input. {suggest(name, laws)}")
        if names.count(name) > 1:
            raise InputError(f"{name!r} stands twice in {names}. Give it once.")
    return names, float(entry[number])
