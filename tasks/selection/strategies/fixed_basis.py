"""The paper's strategy: rows drawn for a basis that no label changes, with a certificate."""

import numpy as np

from labelwise.numerics.sampling.certificate import Certificate
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.model.weighting import certify_rounds
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.selection.strategies.base import Strategy


class FixedBasis(Strategy):
    def certify_fit(self, progress: Progress, fit: Fit) -> tuple[Certificate, str]:
        training, scoring = fit.training, self.scoring()
        conditions = {
            "some chosen rows got no label": bool(progress.failed),
            "some chosen rows still wait for a label": bool(progress.pending),
            "labels that the sampler did not choose are fitted too": training.brought.any(),
            "some labels were measured at other inputs": training.edited,
            "some labels are only bounds": any(r.side.any() for r in training.readings.values()),
            "some rows lack one of the targets": np.isnan(training.labels).any(),
            "--target-error lets the labels decide when to stop": self.settings.target_error,
        }
        certificate = certify_rounds(
            progress.rounds,
            scoring.vectors(training.raw),
            training.weights,
            family_key=scoring.basis.key,
            caveats=[caveat for caveat, applies in conditions.items() if applies],
        )
        return certificate, certificate.statement

    @property
    def _in_one_batch(self) -> bool:
        return self.settings.rounds in (1, None)

    @property
    def _caveats(self) -> list[str]:
        return []
