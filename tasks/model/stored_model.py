"""A study's model file: everything needed to predict, with no need for the pool."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Bools, Floats, Ints, RowFunction, tiles
from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.models.learner import Predictor
from labelwise.numerics.models.network import Network
from labelwise.storage.records import Arrays, joined, nest, read_arrays, unnest, write_arrays
from labelwise.storage.study.outcome import Outcome
from labelwise.storage.tables import Schema
from labelwise.tasks.model.families.fixed import BasisFit
from labelwise.tasks.model.fitting import TargetFit
from labelwise.tasks.model.kinds import fits_from_arrays, fits_to_arrays
from labelwise.tasks.model.kinds.base import KindFit
from labelwise.tasks.model.observations import Observations
from labelwise.tasks.scoring.bases import OwnBasis, polynomial_basis

_TILE_CELLS = 2**20


@dataclass(frozen=True)
class Prediction:
    """(rows, numeric targets) each, but for `extrapolated`, which is (rows,)."""

    values: Floats
    low: Floats
    high: Floats
    extrapolated: Bools
    # The columns of classes and curves, by name.
    others: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class StoredModel:
    outcome: Outcome
    schema: Schema
    # The pool's columns other than the targets, to read an unnamed array by.
    columns: list[str]
    encoding: Encoding
    # A fixed family's basis: a polynomial degree, the user's function, or the networks' units.
    basis: int | OwnBasis | Literal["network"] | None
    fits: list[TargetFit]
    networks: list[Network]
    rows: Ints
    # Whether to predict with the recovered networks in place of the fits.
    by_network: bool = False
    # None in a model of format 1.
    observations: Observations | None = None
    # Classes and curves. `targets`, `fits` and `networks` are of the numeric targets alone.
    others: dict[str, KindFit] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The targets of every kind."""
        return [target.name for target in self.outcome.every]

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.outcome.targets]

    def only(self, index: int) -> "StoredModel":
        return self.named(self.targets[index])

    def named(self, name: str) -> "StoredModel":
        """The model of one target."""
        if name not in self.names:
            raise InputError(f"There is no target {name!r}. {suggest(name, self.names)}")
        every = [self.outcome.every[self.names.index(name)]]
        places = [place for place, target in enumerate(self.targets) if target == name]
        return replace(
            self,
            outcome=self.outcome.model_copy(update={"every": every}),
            fits=[self.fits[place] for place in places],
            networks=[self.networks[place] for place in places],
            others={other: fit for other, fit in self.others.items() if other == name},
        )

    def by_tiles(self, function: Callable[[Floats], NDArray[Any]], raw: Floats) -> NDArray[Any]:
        """A function of encoded rows, on raw ones."""
        return np.concatenate([function(self.encoding(tile)) for tile in self._tiles(raw)])

    def values(self, raw: Floats) -> Floats:
        """(rows, targets) from raw rows."""
        parts = [self._values(tile, self.encoding(tile)) for tile in self._tiles(raw)]
        return np.concatenate(parts)

    def network_values(self, raw: Floats) -> Floats:
        return replace(self, by_network=True).values(raw)

    def predict(
        self, raw: Floats, *, flags: bool = True, values: Floats | None = None
    ) -> Prediction:
        """It is quicker with the `values` in hand, and without `flags`, which are then False."""
        parts, others, start = [], [], 0
        for tile in self._tiles(raw):
            inputs, rows = self.encoding(tile), slice(start, start := start + len(tile))
            own = self._values(tile, inputs) if values is None else values[rows]
            judges = [fit.assessment for fit in self.fits]
            ends = [judge.interval(inputs, v) for judge, v in zip(judges, own.T, strict=True)]
            low, high = np.reshape(ends, (len(ends), 2, len(tile))).transpose(1, 2, 0)
            columns: Arrays = {}
            for name, fit in self.others.items():
                columns |= {f"{name}_{end}": cells for end, cells in fit.columns(inputs).items()}
            others.append(columns)
            outside = self._outside(tile, inputs) if flags else np.zeros(len(tile), dtype=bool)
            parts.append((own, low, high, outside))
        own, low, high, outside = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Prediction(own, low, high, outside, joined(others))

    def extrapolated(self, raw: Floats) -> Bools:
        parts = [self._outside(tile, self.encoding(tile)) for tile in self._tiles(raw)]
        return np.concatenate(parts)

    def _outside(self, raw: Floats, inputs: Floats) -> Bools:
        categories = [column.kind == "category" for column in self.schema.columns]
        reasons = [
            (raw[:, : len(categories)][:, categories] < 0).any(axis=1),
            self.encoding.clipped(raw).any(axis=1),
            *(fit.assessment.extrapolated(inputs) for fit in self.fits),
            *(fit.coverage.excludes(inputs) for fit in self.others.values()),
        ]
        return np.asarray(np.any(reasons, axis=0))

    def _tiles(self, raw: Floats) -> list[Floats]:
        step = int(np.clip(_TILE_CELLS // self.encoding.width, 256, 16_384))
        return [raw[tile] for tile in tiles(max(1, len(raw)), step)]

    def _values(self, raw: Floats, inputs: Floats) -> Floats:
        if not (len(raw) and self.fits):
            return np.empty((len(raw), len(self.fits)))
        modelled = zip(self.fits, self._modelled(raw, inputs).T, strict=True)
        return np.column_stack([fit.scale.inverse(values) for fit, values in modelled])

    def _modelled(self, raw: Floats, inputs: Floats) -> Floats:
        if self.by_network or self.basis == "network":
            return np.column_stack([network.predict(inputs) for network in self.networks])
        if isinstance(self.basis, int) and self.basis > 1:
            raw = self.encoding.with_usual_levels(raw)
        return np.column_stack(
            [
                fit.predictor.predict(inputs)
                if isinstance(fit.predictor, Predictor)
                else BasisFit(self._basis_function(), fit.predictor)(raw)
                for fit in self.fits
            ]
        )

    def _basis_function(self) -> RowFunction:
        if isinstance(self.basis, OwnBasis):
            return self.basis
        assert self.basis != "network"
        return polynomial_basis(self.encoding, self.basis or 1, "").function


def save_model(path: Path, model: StoredModel) -> None:
    header: dict[str, Any] = {
        "outcome": model.outcome.model_dump(mode="json"),
        "schema": model.schema.model_dump(mode="json"),
        "columns": model.columns,
        "basis": model.basis,
        "networks": [
            {"c": net.c, "activation": net.activation, "degree": net.degree, "clip": net.clip}
            for net in model.networks
        ],
    }
    arrays: Arrays = {"rows": model.rows, **nest("encoding", model.encoding.to_arrays())}
    if isinstance(model.basis, OwnBasis):
        header["basis"] = {"reference": model.basis.reference, "workdir": model.basis.workdir}
        arrays["fill"] = model.basis.fill
    for index, (fit, net) in enumerate(zip(model.fits, model.networks, strict=True)):
        arrays |= nest(f"{index}/fit", fit.to_arrays())
        arrays |= nest(f"{index}/network", {"W": net.W, "b": net.b, "a": net.a})
    if model.observations:
        arrays |= nest("observations", model.observations.to_arrays())
    write_arrays(path, header, arrays | fits_to_arrays(model.others))


def load_model(path: Path) -> StoredModel:
    header, arrays = read_arrays(path)
    basis = header["basis"]
    return StoredModel(
        outcome=Outcome.model_validate(header["outcome"]),
        schema=Schema.model_validate(header["schema"]),
        columns=header["columns"],
        encoding=Encoding.from_arrays(unnest("encoding", arrays)),
        basis=OwnBasis(**basis, fill=arrays["fill"]) if isinstance(basis, dict) else basis,
        fits=[
            TargetFit.from_arrays(unnest(f"{index}/fit", arrays))
            for index in range(len(header["networks"]))
        ],
        networks=[
            Network(**(unnest(f"{index}/network", arrays) | scalars))
            for index, scalars in enumerate(header["networks"])
        ],
        rows=arrays["rows"],
        observations=Observations.from_arrays(unnest("observations", arrays)),
        others=fits_from_arrays(arrays),
    )
