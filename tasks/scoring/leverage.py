"""Whiten a basis on the pool in one pass, and store every row's score in another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from labelwise.numerics.arrays import Floats, RowFunction, stream, tiles
from labelwise.numerics.errors import InputError
from labelwise.numerics.features import whitening
from labelwise.numerics.features.moments import QuadraticForm
from labelwise.numerics.features.whitening import HeldOutCheck, Whitener
from labelwise.storage.pool import blocks
from labelwise.storage.pool.blocks import BlockArray, Span
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import (
    Arrays,
    key_of,
    nest,
    read_checkpoint,
    unnest,
    write_arrays,
)
from labelwise.tasks.runtime.workspace import Workspace
from labelwise.tasks.scoring.bases import Basis
from labelwise.tasks.scoring.shortlist import Shortlist, Thinning, merged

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
    # The shortlist's thinning, and its rows unless the scores were stored without them.
    thinning: Thinning | None
    shortlist: Shortlist | None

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
    whitener: Whitener

    def __call__(self, raw: Floats) -> Floats:
        parts = tiled(raw, len(self.whitener.matrix))
        return np.concatenate([self.whitener.leverage(self.basis(part)) for part in parts])


@dataclass(frozen=True)
class Whitening:
    whitener: Whitener
    check: HeldOutCheck
    in_single_precision: bool

    def leverage(self, basis: Basis) -> RowFunction:
        matrix = self.whitener.matrix
        if not (self.in_single_precision and basis.single):
            return Leverage(basis.function, self.whitener)
        if basis.moments:
            return replace(basis.single, function=QuadraticForm(basis.moments, matrix @ matrix.T))
        return Leverage(basis.single, Whitener(matrix.astype(np.float32)))


def score_pool(work: Workspace, pool: Pool, basis: Basis, seed: int) -> Scoring:
    whitened = whiten(work, pool, basis, name="whitening")
    leverage = score_rows(
        work,
        pool,
        whitened.leverage(basis),
        name="leverage",
        key=key_of(basis.key, whitened.whitener.matrix),
        thinning=Thinning.shortlisting(pool, seed, whitened.whitener.rank),
    )
    return Scoring(basis, whitened.whitener, whitened.check, leverage)


def whiten(work: Workspace, pool: Pool, basis: Basis, *, name: str) -> Whitening:
    """One pass, or one more when the sample gave a wrong picture of the pool."""
    path = work.study.scores_folder / f"{name}.npz"
    header, arrays = read_checkpoint(path) or ({}, {})
    if header.get("key") == basis.key:
        check = HeldOutCheck(**header["check"])
        return Whitening(Whitener(arrays["matrix"]), check, header["single"])
    sample = basis.function(pool.sample[: 4 * basis.size + 1000])
    is_large = pool.array.rows * basis.size**2 >= SINGLE_PRECISION_WORK
    is_safe = is_large and whitening.is_safe_in_single_precision(sample.T @ sample)
    single = basis.single if is_safe else None
    transform = None if is_safe else whitening.preconditioner(sample)
    for attempt in range(_MOST_PASSES):
        moments = basis.moments if single else None
        if single and moments:
            summing = partial(_moments_of_span, replace(single, function=moments.sums))
            key = key_of(basis.key, moments.count)
        else:
            summing = partial(_gram_of_span, single or basis.function, basis.size, transform)
            key = key_of(basis.key, transform)
        sums = work.fold(
            "Whitening the basis",
            summing,
            pool.array.spans(),
            merge=lambda total, part: {name: total[name] + part[name] for name in total},
            checkpoint=work.study.scores_folder / f"{name}-pass-{attempt}.npz",
            key=key,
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
    for finished in work.study.scores_folder.glob(f"{name}-pass-*.npz"):
        finished.unlink()
    return Whitening(whitener, check, single is not None)


def score_rows(
    work: Workspace,
    pool: Pool,
    function: RowFunction,
    *,
    name: str,
    key: str,
    share: float = 1.0,
    thinning: Thinning | None = None,
) -> RowScores:
    """Store function(raw rows) for the whole pool as scores/NAME.zarr.

    With a `share` below 1, only that random share of the rows is scored, and the rest get 0.
    """
    url = work.study.array_url(f"scores/{name}.zarr")
    checkpoint = work.study.scores_folder / f"{name}.npz"
    seed, key = int(key, 16), key_of(key, work.study.manifest().settings.store, share)
    header, _ = read_checkpoint(checkpoint) or ({}, {})
    if header.get("key") != key or not blocks.exists(f"{url}/zarr.json"):
        checkpoint.unlink(missing_ok=True)
        blocks.create_array(url, (pool.array.rows,), pool.array.block_rows)
    work.compute.require_visible(url)
    totals = work.fold(
        "Scoring the pool",
        partial(
            _score_span,
            _BlockScorer(function, share, seed),
            thinning,
            blocks.Handle(url, writable=True),
        ),
        pool.array.spans(),
        merge=merged,
        checkpoint=checkpoint,
        key=key,
    )
    checksums = tuple(totals["checksums"].tolist())
    array = replace(pool.array, url=url, columns=None, checksums=checksums, packing=None)
    shortlist = thinning.shortlist(unnest("shortlist", totals)) if thinning else None
    return RowScores(array, totals["sums"], float(totals["maxima"].max()), thinning, shortlist)


def tiled(raw: Floats, features: int) -> list[Floats]:
    step = int(np.clip(_TILE_CELLS // max(features, raw.shape[1]), 1024, 8192))
    return [raw[tile] for tile in tiles(len(raw), step)]


def _halves(span: Span) -> Iterator[tuple[int, Floats]]:
    """Each block in two random halves, whose Gram matrices can check each other."""
    for number, block in span.blocks():
        order = stream(0, "halves", number).permutation(len(block))
        yield from enumerate(np.array_split(np.take(block, order, axis=0), 2))


def _moments_of_span(sums: RowFunction, span: Span) -> Arrays:
    halves, rows = [np.zeros(()), np.zeros(())], np.zeros(2)
    for half, part in _halves(span):
        rows[half] += len(part)
        halves[half] = halves[half] + sums(part)
    return {"halves": np.array(halves), "rows": rows}


def _gram_of_span(basis: RowFunction, size: int, transform: Floats | None, span: Span) -> Arrays:
    halves, squares, rows = [np.zeros(()), np.zeros(())], np.zeros(size), np.zeros(2)
    for half, part in _halves(span):
        rows[half] += len(part)
        for tile in tiled(part, size):
            features = basis(tile)
            if transform is not None:
                squares += np.einsum("ij,ij->j", features, features)
                features = features @ transform
            halves[half] = np.add(halves[half], features.T @ features, dtype=np.float64)
    return {"halves": np.array(np.broadcast_arrays(*halves)), "squares": squares, "rows": rows}


@dataclass(frozen=True)
class _BlockScorer:
    function: RowFunction
    share: float
    seed: int

    def __call__(self, number: int, block: Floats) -> Floats:
        if self.share >= 1:
            return np.asarray(self.function(block), dtype=np.float64)
        count = max(1, round(self.share * len(block)))
        rows = stream(self.seed, "scored rows", number).choice(len(block), count, replace=False)
        scores = np.zeros(len(block))
        scores[rows] = self.function(block[rows])
        return scores


def _score_span(
    score: _BlockScorer, thinning: Thinning | None, stored: blocks.Handle, span: Span
) -> Arrays:
    if thinning is None:
        by_block, kept = [score(number, block) for number, block in span.blocks()], {}
    else:
        by_block = []

        def scored() -> Iterator[tuple[Floats, Floats]]:
            for number, block in span.blocks():
                by_block.append(score(number, block))
                yield block, by_block[-1]

        kept = thinning.draw(span, scored())
        kept[f"raw-{span.first_block}"] = kept.pop("raw")
    stored.array[span.start : span.stop] = np.concatenate(by_block)
    return {
        "sums": np.array([block.sum() for block in by_block]),
        "maxima": np.array([block.max() for block in by_block]),
        "checksums": np.array([blocks.checksum(block) for block in by_block]),
        **nest("shortlist", kept),
    }
