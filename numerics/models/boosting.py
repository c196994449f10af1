"""Gradient-boosted trees, for targets with steps. Each run holds out one fold of the labels."""

from dataclasses import dataclass, replace

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.candidate import Candidate, Problem, candidate
from labelwise.numerics.models.trees import Trees, tree_arrays

_FOLDS = 5
_RATE = 0.3
_PATIENCE = 4
_MOST_STAGES = 80
_ROWS_TO_GROW = 2048
_TRIED_INPUTS = 24


@dataclass(frozen=True)
class BoostedTrees:
    """The offset, plus the mean of the trees. They have no covariance to choose rows by."""

    trees: Trees
    offset: float
    covariance = None

    def predict(self, Z: Floats) -> Floats:
        return self.offset + self.trees.predict_shallow(Z)


@dataclass(frozen=True)
class Boosting:
    """The runs grow in step, and stop together once their held-out error no longer falls."""

    def fit(self, problem: Problem, warp: Warp) -> Candidate:
        import sklearn
        from sklearn.tree import DecisionTreeRegressor

        inputs, targets, rng = problem.Z.astype(np.float32), warp(problem.y), problem.rng
        count, width = inputs.shape
        folds = rng.permutation(count) % _FOLDS
        grower = DecisionTreeRegressor(
            max_depth=3 + int(count > 400) + int(count > 2000),
            min_samples_leaf=2,
            max_features=min(_TRIED_INPUTS, int(np.ceil(0.7 * width))),
            random_state=np.random.RandomState(rng.integers(2**32)),
        )
        left = np.tile(targets - targets.mean(), (_FOLDS, 1))
        grown, held_out, errors = [], [], []
        with sklearn.config_context(skip_parameter_validation=True):
            for stage in range(min(_MOST_STAGES, int(2.2 * np.sqrt(count)))):
                for fold, residuals in enumerate(left):
                    rows = rng.permutation(np.flatnonzero(folds != fold))[:_ROWS_TO_GROW]
                    grower.fit(inputs[rows], residuals[rows], check_input=False)
                    residuals -= _RATE * grower.predict(inputs, check_input=False)
                    grown.append(tree_arrays(grower.tree_))
                held_out.append(left[folds, np.arange(count)])
                errors.append(np.linalg.norm(held_out[-1]))
                if stage - (best := int(np.argmin(errors))) >= _PATIENCE:
                    break
        trees = Trees.join(grown[: _FOLDS * (best + 1)])
        trees = replace(trees, values=trees.values * (_RATE * (best + 1)))
        model = BoostedTrees(trees, float(targets.mean()))
        return candidate("boosted trees", model, warp, targets, held_out[best])
