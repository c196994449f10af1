"""The fits as a scikit-learn regressor and classifier."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self, get_args

import numpy as np

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.features import whitening
from labelwise.numerics.features.encoding import ColumnStatistics, Encoding, fit_encoding
from labelwise.numerics.features.polynomial import Monomials, basis_size
from labelwise.numerics.kinds.calibration import Calibration, calibration_posterior
from labelwise.numerics.kinds.classifier import Classifier, fit_classifier
from labelwise.numerics.models.learner import Family as LearnedFamily
from labelwise.numerics.models.learner import fit_predictor
from labelwise.numerics.models.least_squares import weighted_least_squares
from labelwise.storage.study.settings import Family
from labelwise.tasks.model.families.fixed import BasisFit
from labelwise.tasks.scoring.bases import LARGEST_BASIS

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "LabelwiseRegressor needs scikit-learn 1.6 or later. Install it with "
        "`pip install -U scikit-learn` (labelwise's `sklearn` extra)."
    ) from error

_REFERENCE_ROWS = 2048
_MOST_PASSES = 6


class LabelwiseRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fit labelled rows as `learn` does. Pass the weights from `select` as `sample_weight`.

    Args:
        family: `polynomial` and `linear` are weighted least squares. `auto`, `kernel` and
            `network` use the weights to blend their candidates.
        degree: the total degree of the polynomial family.
        seed: for the families that are not least squares.
    """

    def __init__(self, *, family: Family = "polynomial", degree: int = 2, seed: int = 0) -> None:
        self.family = family
        self.degree = degree
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is (rows, columns) with NaN for a missing value; y and the weights are (rows,)."""
        self._check_parameters()
        X, y = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_all_finite="allow-nan"
        )
        raw, labels, mass = _distinct(X, y.astype(np.float64), _weights(sample_weight, len(y)))
        self.encoding_ = _encoding(raw)
        inputs = self.encoding_(raw)
        self.function_: Callable[[Floats], Floats]
        if self.family == "polynomial" or self.family == "linear" or not self.encoding_.width:
            degree = 1 if self.family == "linear" else int(self.degree)
            self.function_ = _fit_polynomial(inputs, labels, mass, degree)
        else:
            self.function_ = _fit_learned(inputs, labels, mass, self.family, int(self.seed))
        return self

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False, ensure_all_finite="allow-nan")
        return self.function_(self.encoding_(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_parameters(self) -> None:
        if self.family not in (families := get_args(Family)):
            advice = suggest(str(self.family), families)
            raise InputError(f"There is no family {self.family!r}. {advice}")
        for name, least in (("degree", 1), ("seed", 0)):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")


class LabelwiseClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fit labelled rows as `learn` does with `classes`, with calibrated probabilities.

    Args:
        seed: for the trees and the folds that calibrate the probabilities.
    """

    classes_: Any
    encoding_: Encoding
    classifier_: Classifier
    calibration_: Calibration

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Self:
        """X is (rows, columns) with NaN for a missing value, and y is (rows,)."""
        if not isinstance(self.seed, Integral) or int(self.seed) < 0:
            raise InputError(f"seed is {self.seed!r}. Give a whole number, 0 or more.")
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y holds 1 class. Give rows of at least two.")
        self.encoding_, rng = _encoding(X), stream(int(self.seed), "classifier")
        inputs = self._inputs(X)
        reference = rng.permutation(inputs)[:_REFERENCE_ROWS]
        self.classifier_, held_out = fit_classifier(
            inputs, codes, len(self.classes_), reference=reference, rng=rng
        )
        self.calibration_ = Calibration.of(calibration_posterior(held_out, codes, held_out))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False, ensure_all_finite="allow-nan")
        return self.calibration_(self.classifier_.scores(self._inputs(X)))

    def predict(self, X: Any) -> Any:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _inputs(self, X: Floats) -> Floats:
        return self.encoding_(X) if self.encoding_.width else np.zeros((len(X), 1))


def _encoding(raw: Floats) -> Encoding:
    levels = [0] * raw.shape[1]
    return fit_encoding(ColumnStatistics.of(raw, levels), ["number"] * len(levels), levels).encoding


def _weights(given: Any, rows: int) -> Floats:
    if given is None or np.isscalar(given):
        given = np.full(rows, 1.0 if given is None else given)
    weights: Floats = check_array(
        given, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}. Give one for each of {rows}.")
    if weights.min() < 0 or not weights.any():
        raise InputError("The sample weights are all zero, or one is negative. Make them positive.")
    return weights


def _distinct(raw: Floats, labels: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Sorted, with repeats merged: a weight of 2 is then exactly a row given twice."""
    # np.unique tells one NaN from another, and X holds no infinity.
    table = np.column_stack([np.where(np.isnan(raw), np.inf, raw), labels])[weights > 0]
    table, places = np.unique(table, axis=0, return_inverse=True)
    mass = np.bincount(places.ravel(), weights[weights > 0])
    return np.where(np.isinf(table), np.nan, table)[:, :-1], table[:, -1], mass / mass.sum()


def _fit_polynomial(inputs: Floats, labels: Floats, mass: Floats, degree: int) -> BasisFit:
    """With no pool at hand, the basis is whitened on the weighted rows."""
    if (size := basis_size(inputs.shape[1], degree)) > LARGEST_BASIS:
        raise InputError(
            f"Degree {degree} in {inputs.shape[1]} inputs makes a basis of {size:,} functions, "
            f"and the limit is {LARGEST_BASIS:,}. Lower the degree, or use family='auto'."
        )
    basis = Monomials(degree)(inputs)
    weighted = basis * np.sqrt(mass)[:, None]
    norms, transform = np.linalg.norm(weighted, axis=0), whitening.preconditioner(weighted)
    for _ in range(_MOST_PASSES):
        features = weighted if transform is None else weighted @ transform
        refinement = whitening.refine(features.T @ features, norms, transform)
        transform = refinement.transform
        if refinement.settled:
            break
    solved = weighted_least_squares(basis @ refinement.transform, labels, mass)
    return BasisFit(Monomials(degree), refinement.transform @ solved.coefficients)


def _fit_learned(
    inputs: Floats, labels: Floats, mass: Floats, family: LearnedFamily, seed: int
) -> Callable[[Floats], Floats]:
    # Rows drawn by their weights stand in for the pool.
    drawn = stream(seed, "reference").choice(len(inputs), _REFERENCE_ROWS, p=mass)
    return fit_predictor(
        inputs,
        labels,
        mass=mass,
        reference=inputs[drawn],
        family=family,
        activation="swish",
        width=None,
        seed=seed,
        previous=None,
        final=True,
    ).predict
