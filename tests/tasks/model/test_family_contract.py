"""What every model family must do."""

import numpy as np
import pytest
from support import stages_of

from labelwise.tasks.model.fitting import TargetFit
from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.runtime.job import InMemory

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (300, 2))
Y = X @ [2, -1] + 0.05 * rng.normal(size=300)
FAMILIES = [{"family": name} for name in ("linear", "polynomial", "kernel", "network", "auto")]


@pytest.mark.parametrize("options", [*FAMILIES, {"basis": "own:basis"}], ids=str)
@pytest.mark.slow
def test_a_fit_predicts_from_raw_rows_encoded_rows_and_its_arrays(tmp_path, options):
    given = InMemory(X, lambda rows: Y[rows], lambda raw: np.column_stack([raw**0, raw]))
    with stages_of(tmp_path / "study", given=given, budget=30, rounds=1, **options) as stages:
        stages.fit_model(buy_labels(stages), final=False)
        pool, family, fitter, fit = stages.pool, stages.family, stages.fitter, stages.fit
    fitted = TargetFit.from_arrays(fit.targets["y"].to_arrays())
    predictions = fitter.predict(fitted.predictor, X)
    assert np.std(predictions - Y) < 0.2 * np.std(Y)
    np.testing.assert_allclose(
        fitter.function(fitted.predictor)(pool.encoding(X)), predictions, atol=1e-6
    )
    own = predictions[fit.training.rows]
    assert np.std(fitted.held_out - fitted.observed) > np.std(own - fitted.observed)
    basis = family.basis(pool)
    assert basis.function(X).shape == (len(X), basis.size) and fitter.dimension <= basis.size
    assert (fitter.stored_basis is not None) == family.is_fixed
