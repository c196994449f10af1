"""What the report's plots show, read from a study with work that does not grow with its pool."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.numerics.errors import LabelwiseError
from labelwise.numerics.features.whitening import Whitener
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool.blocks import BlockArray, Handle, Span
from labelwise.storage.pool.record import read_pool_record
from labelwise.storage.pool.stored import Pool, open_pool
from labelwise.storage.records import DamagedError, read_checkpoint
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.tasks.analysis.findings import Input, sensitivity
from labelwise.tasks.analysis.subject import Subject, with_observations
from labelwise.tasks.model.families import family_of
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.model.weighting import combined_weights
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.progress.status import Status

MOST_BLOCKS = 64
_BLOCKS_FOR_DISTRIBUTION = 16
_LARGEST_SPECTRUM = 1000
# Beyond this share of the model's spread, the network does not speak for the model.
_FAITHFUL_RESIDUAL = 0.1


@dataclass(frozen=True)
class Chosen:
    """The chosen rows that were read: all, unless they lie in more than MOST_BLOCKS blocks."""

    rows: Ints
    raw: Floats


@dataclass
class Evidence:
    """Each part raises LabelwiseError or OSError if what it needs is missing or damaged."""

    study: Study
    settings: Settings
    progress: Progress
    status: Status

    def __post_init__(self) -> None:
        self._subjects: dict[int, Subject] = {}
        self._sensitivities: dict[int, list[Input]] = {}
        self._unreachable: LabelwiseError | None = None

    @cached_property
    def model(self) -> StoredModel:
        return with_observations(open_model(self.study), self.study)

    @cached_property
    def pool(self) -> Pool:
        record = read_pool_record(self.study.path)
        pool = open_pool(self.study, record) if record else None
        if pool is None:
            raise LabelwiseError("The stored pool is incomplete; `labelwise run` rebuilds it.")
        return pool

    @cached_property
    def chosen(self) -> Chosen:
        rows = self._readable_rows()
        return Chosen(rows, self._take(self.pool.array, rows).reshape(-1, self.pool.array.width))

    def leverage(self) -> tuple[Floats, Floats]:
        """Of evenly spread blocks, and of the chosen rows, over the pool's mean."""
        _, totals = read_checkpoint(self.study.scores_folder / "leverage.npz") or ({}, {})
        blocks = -(-self.pool.rows // self.pool.array.block_rows)
        if len(totals.get("checksums", ())) != blocks:
            raise LabelwiseError("The pool's leverage is not stored, or not for all of its rows.")
        array = replace(
            self.pool.array,
            url=self.study.array_url("scores/leverage.zarr"),
            columns=None,
            checksums=tuple(totals["checksums"].tolist()),
        )
        spread = np.unique(np.linspace(0, blocks - 1, _BLOCKS_FOR_DISTRIBUTION).astype(int))
        sample = np.concatenate([self._block(array, number) for number in spread.tolist()])
        mean = totals["sums"].sum() / self.pool.rows
        return sample / mean, self._take(array, self._readable_rows()) / mean

    def eigenvalues(self, certificate: Certificate) -> Floats | None:
        """The whole spectrum, if the stored whitening and rows still give the certificate's."""
        rounds, chosen = self.progress.rounds, self.chosen
        if certificate.dimension > _LARGEST_SPECTRUM:
            return None
        own = [index for index, each in enumerate(rounds) if each.certificate == certificate]
        rounds = rounds[: own[0] + 1] if own else rounds
        header, arrays = read_checkpoint(self.study.scores_folder / "whitening.npz") or ({}, {})
        workdir = self.study.locate(self.settings.workdir or ".")
        basis = family_of(self.settings, workdir).basis(self.pool)
        kept = np.isin(chosen.rows, [row for each in rounds for row in each.weights])
        if not own:  # the certificate of the rows that were fitted
            kept &= np.isin(chosen.rows, list(self.progress.labelled))
        if header.get("key") != basis.key or kept.sum() != certificate.labels:
            return None
        roots = np.sqrt(combined_weights(rounds, chosen.rows[kept], self.pool.rows))
        weighted = Whitener(arrays["matrix"])(basis.function(chosen.raw[kept])) * roots[:, None]
        values = np.linalg.eigvalsh(weighted.T @ weighted)
        return values if np.allclose(values[[0, -1]], certificate.spectrum, atol=1e-6) else None

    def subject(self, target: int) -> Subject:
        """The recovered network stands in for the model if it is close, since it is far quicker."""
        if target not in self._subjects:
            model = self.model.only(target)
            faithful = model.outcome.targets[0].relative_recovery_residual <= _FAITHFUL_RESIDUAL
            self._subjects[target] = Subject(replace(model, by_network=faithful), quick=True)
        return self._subjects[target]

    def sensitivity(self, target: int) -> list[Input]:
        if target not in self._sensitivities:
            self._sensitivities[target] = sensitivity(self.subject(target))
        return self._sensitivities[target]

    def _readable_rows(self) -> Ints:
        rows = np.array(sorted(self.progress.asked), dtype=np.int64)
        rows = rows[rows < self.pool.rows]
        blocks = rows // self.pool.array.block_rows
        kept = stream(0, "report").permutation(np.unique(blocks))[:MOST_BLOCKS]
        return rows[np.isin(blocks, kept)]

    def _take(self, array: BlockArray, rows: Ints) -> Floats:
        """Sorted rows, a block at a time."""
        blocks, places = np.divmod(rows, array.block_rows)
        numbers = np.unique(blocks).tolist()
        parts = [self._block(array, number)[places[blocks == number]] for number in numbers]
        return np.concatenate(parts) if parts else np.empty(0)

    def _block(self, array: BlockArray, number: int) -> Floats:
        """Remote storage that has failed once is not waited for again."""
        if self._unreachable:
            raise self._unreachable
        stop = min(array.rows, (number + 1) * array.block_rows)
        checksums = array.checksums and array.checksums[number : number + 1]
        span = Span(Handle(array.url), number, array.block_rows, stop, array.columns, checksums)
        try:
            return span.read()
        except LabelwiseError as error:
            self._unreachable = None if isinstance(error, DamagedError) else error
            raise
