"""Stage 2: whiten a basis on the pool in one pass, and store every row's score in another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from labelwise.numerics import whitening
from labelwise.numerics.arrays import Floats, RowFunction, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.moments import Moments, QuadraticForm
from labelwise.numerics.whitening import HeldOutCheck, Whitener
from labelwise.storage import blocks
from labelwise.storage.blocks import BlockArray, Span
from labelwise.storage.pool import Pool
from labelwise.storage.records import Arrays, key_of, read_checkpoint, write_arrays
from labelwise.tasks.families import Basis, family_basis
from labelwise.tasks.job import Job

# A tile of the basis should stay in the processor's cache between its uses.
_TILE_CELLS = 2**18
_MOST_PASSES = 6
# Below this n·P², single precision would save too little to be worth its lost digits.
SINGLE_PRECISION_WORK = 1e10


@dataclass(frozen=True)
class RowScores:
    """A non-negative number for each pool row, in Zarr, and the sum over each block."""

    array: BlockArray
    block_sums: Floats
    maximum: float

    @property
    def mean(self) -> float:
        return float(self.block_sums.sum() / self.array.rows)


@dataclass(frozen=True)
class Scoring:
    """A basis whitened on the pool, with the leverage ‖v(x)‖² of every row."""

    basis: Basis
    whitener: Whitener
    check: HeldOutCheck
    leverage: RowScores

    def vectors(self, raw: Floats) -> Floats:
        return self.whitener(self.basis.function(raw))

    def summary(self) -> dict[str, float | int | None]:
        """K and K_α are equal, since the basis is exactly orthonormal on the pool."""
        return {
            "dimension": self.whitener.rank,
            "condition_number": self.leverage.maximum,
            "alpha_condition_number": self.leverage.maximum,
            "rho": self.check.rho,
            "c_left": self.check.c_left,
            "c_right": self.check.c_right,
        }


@dataclass(frozen=True)
class Leverage:
    basis: RowFunction
    form: RowFunction

    def __call__(self, raw: Floats) -> Floats:
        return self.form(self.basis(raw))


@dataclass(frozen=True)
class Whitening:
    whitener: Whitener
    check: HeldOutCheck
    in_single_precision: bool

    def leverage(self, basis: Basis) -> Leverage:
        matrix = self.whitener.matrix
        if not (self.in_single_precision and basis.single):
            return Leverage(basis.function, self.whitener.leverage)
        if basis.moments:
            return Leverage(basis.single, QuadraticForm(basis.moments, matrix @ matrix.T))
        return Leverage(basis.single, Whitener(matrix.astype(np.float32)).leverage)


def score_pool(job: Job, pool: Pool) -> Scoring:
    basis = family_basis(job, pool)
    whitened = whiten(job, pool, basis, name="whitening")
    leverage = score_rows(
        job,
        pool,
        whitened.leverage(basis),
        name="leverage",
        key=key_of(basis.key, whitened.whitener.matrix),
        features=basis.size,
    )
    return Scoring(basis, whitened.whitener, whitened.check, leverage)


def whiten(job: Job, pool: Pool, basis: Basis, *, name: str) -> Whitening:
    """One pass, or one more when the sample gave a wrong picture of the pool."""
    path = job.study.scores_folder / f"{name}.npz"
    header, arrays = read_checkpoint(path) or ({}, {})
    if header.get("key") == basis.key:
        check = HeldOutCheck(**header["check"])
        return Whitening(Whitener(arrays["matrix"]), check, header["single"])
    sample = basis.function(pool.sample[: 4 * basis.size + 1000])
    transform = whitening.preconditioner(sample)
    is_large = pool.array.rows * basis.size**2 >= SINGLE_PRECISION_WORK
    is_safe = is_large and whitening.is_safe_in_single_precision(sample.T @ sample)
    single = basis.single if is_safe else None
    for attempt in range(_MOST_PASSES):
        moments = basis.moments if single else None
        sums = job.fold(
            "Whitening the basis",
            partial(_gram_of_span, single or basis.function, basis.size, transform, moments),
            pool.array.spans(),
            merge=lambda total, part: {name: total[name] + part[name] for name in total},
            checkpoint=job.study.scores_folder / f"{name}-pass-{attempt}.npz",
            key=key_of(basis.key, transform),
        )
        grams = (
            np.array([moments.gram(half) for half in sums["halves"]]) if moments else sums["halves"]
        )
        gram = grams.sum(axis=0) / pool.array.rows
        if single and not whitening.is_safe_in_single_precision(gram):
            single = None
            continue
        if not (np.isfinite(gram).all() and gram.any()):
            raise InputError(
                "The basis overflows or is zero on this pool. Lower --degree, or rescale the "
                "feature function."
            )
        squares = np.diag(gram) if transform is None else sums["squares"] / pool.array.rows
        refinement = whitening.refine(gram, np.sqrt(squares), transform)
        transform = refinement.transform
        if refinement.settled:
            break
    halves = grams / sums["rows"][:, None, None]
    check = whitening.held_out_check(*(refinement.rotation.T @ halves @ refinement.rotation))
    whitener = whitening.triangular_whitener(refinement.transform)
    header = {"key": basis.key, "check": vars(check), "single": single is not None}
    write_arrays(path, header, {"matrix": whitener.matrix})
    for finished in job.study.scores_folder.glob(f"{name}-pass-*.npz"):
        finished.unlink()
    return Whitening(whitener, check, single is not None)


def score_rows(
    job: Job,
    pool: Pool,
    function: RowFunction,
    *,
    name: str,
    key: str,
    features: int,
    share: float = 1.0,
) -> RowScores:
    """Store function(raw rows) for the whole pool as scores/NAME.zarr.

    With a `share` below 1, only that random share of the rows is scored, and the rest get 0.
    """
    url = job.study.array_url(f"scores/{name}.zarr")
    checkpoint = job.study.scores_folder / f"{name}.npz"
    seed, key = int(key, 16), key_of(key, job.settings.store, share)
    header, _ = read_checkpoint(checkpoint) or ({}, {})
    if header.get("key") != key or not blocks.exists(f"{url}/zarr.json"):
        checkpoint.unlink(missing_ok=True)
        blocks.create_array(url, (pool.array.rows,), pool.array.block_rows)
    job.compute.require_visible(url)
    totals = job.fold(
        "Scoring the pool",
        partial(_score_span, _BlockScorer(function, features, share, seed), url),
        pool.array.spans(),
        merge=lambda total, part: {name: np.append(total[name], part[name]) for name in total},
        checkpoint=checkpoint,
        key=key,
    )
    checksums = tuple(totals["checksums"].tolist())
    array = replace(pool.array, url=url, columns=None, checksums=checksums)
    return RowScores(array, totals["sums"], float(totals["maxima"].max()))


def tiles(raw: Floats, features: int) -> Iterator[Floats]:
    rows = int(np.clip(_TILE_CELLS // max(features, raw.shape[1]), 1024, 8192))
    return (raw[start : start + rows] for start in range(0, len(raw), rows))


def _gram_of_span(
    basis: RowFunction, size: int, transform: Floats | None, moments: Moments | None, span: Span
) -> Arrays:
    """The Gram matrices, or moments, of two random halves, so that each can check the other."""
    halves, squares, rows = [np.zeros(()), np.zeros(())], np.zeros(size), np.zeros(2)
    for number, block in span.blocks():
        shuffled = block[stream(0, "halves", number).permutation(len(block))]
        for half, part in enumerate(np.array_split(shuffled, 2)):
            rows[half] += len(part)
            for tile in tiles(part, size):
                features = basis(tile)
                if transform is not None:
                    squares += np.einsum("ij,ij->j", features, features)
                    features = features @ transform
                products = moments.sums(features) if moments else features.T @ features
                halves[half] = np.add(halves[half], products, dtype=np.float64)
    return {"halves": np.array(np.broadcast_arrays(*halves)), "squares": squares, "rows": rows}


@dataclass(frozen=True)
class _BlockScorer:
    function: RowFunction
    features: int
    share: float
    seed: int

    def __call__(self, number: int, block: Floats) -> Floats:
        if self.share >= 1:
            return self._score(block)
        count = max(1, round(self.share * len(block)))
        rows = stream(self.seed, "scored rows", number).choice(len(block), count, replace=False)
        scores = np.zeros(len(block))
        scores[rows] = self._score(block[rows])
        return scores

    def _score(self, raw: Floats) -> Floats:
        parts = [self.function(tile) for tile in tiles(raw, self.features)]
        return np.concatenate(parts, dtype=np.float64)


def _score_span(score: _BlockScorer, url: str, span: Span) -> Arrays:
    scores = [score(number, block) for number, block in span.blocks()]
    blocks.open_array(url, writable=True)[span.start : span.stop] = np.concatenate(scores)
    return {
        "sums": np.array([block.sum() for block in scores]),
        "maxima": np.array([block.max() for block in scores]),
        "checksums": np.array([blocks.checksum(block) for block in scores]),
    }
