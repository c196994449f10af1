"""The seam for model families: what is known of one before any label, and how it is fitted."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

from labelwise.numerics.analysis.difficulty import Difficulty
from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.models.predictor import Predictor
from labelwise.storage.pool.stored import Pool
from labelwise.tasks.model.training import TrainingSet
from labelwise.tasks.scoring.bases import Basis, OwnBasis
from labelwise.tasks.scoring.leverage import Scoring

# A predictor of encoded inputs, or the coefficients of a fixed basis.
Parameters = Predictor | Floats


class Solution(NamedTuple):
    """One target's fit, with its predictions at each label left out and on `pool.reference()`."""

    parameters: Parameters
    held_out: Floats
    on_reference: Floats
    difficulty: Difficulty | None = None


class Family(Protocol):
    @property
    def is_fixed(self) -> bool:
        """Whether the fit is least squares in a basis that no label changes."""

    def degree(self, inputs: int) -> int:
        """The degree of the polynomial that stands for the family when a pool is sized."""

    def check_size(self, inputs: int) -> None:
        """Refuse a basis that cannot be held, before the pool is read."""

    def defaults(self, pool: Pool) -> dict[str, Any]:
        """The settings that the family chooses once, and that a later budget must not move."""

    def basis(self, pool: Pool) -> Basis:
        """The basis in which rows are scored before any label is seen."""

    def drift_basis(self, pool: Pool) -> tuple[Basis, str]:
        """The basis that judges appended rows, and the name that its whitening is stored under."""

    def key(self, pool: Pool) -> str:
        """Names the family in the rounds that were chosen for it."""

    def fitter(self, pool: Pool, scoring: Callable[[], Scoring]) -> "Fitter":
        """`scoring` scores the pool in `basis` on its first call."""


class Fitter(Protocol):
    """A family on one pool."""

    @property
    def dimension(self) -> int:
        """The labels that a fit cannot do without."""

    @property
    def stored_basis(self) -> int | OwnBasis | Literal["network"] | None:
        """What the parameters are coefficients of: a degree, a function or the hidden units."""

    def summary(self) -> dict[str, float | int | None] | None:
        """The basis's dimension and condition numbers, if the fit has a basis."""

    def key(self, *, final: bool) -> tuple[object, ...]:
        """All that a fit depends on besides its labels."""

    def weighted(self, training: TrainingSet) -> TrainingSet: ...

    def fit(
        self,
        raw: Floats,
        labels: Floats,
        mass: Floats,
        *,
        start: Parameters | None,
        final: bool,
        noise: Floats | None = None,
    ) -> Solution:
        """`mass` is each label's share of the pool. A fit that is not `final` may be cheaper.

        `noise` is a variance that each label is known to have. Least squares has no use for it.
        """

    def predict(self, parameters: Parameters, raw: Floats) -> Floats: ...

    def function(self, parameters: Parameters) -> RowFunction:
        """The fit as a function of encoded inputs."""

    def describe(self, parameters: Parameters) -> str: ...
