"""A numeric target: its error, and the plots behind that figure."""

from dataclasses import replace

import numpy as np

from labelwise.storage.study.outcome import TargetOutcome
from labelwise.tasks.progress.statements import describe_error, describe_model, figure
from labelwise.tasks.progress.status import ROUGH_ELSEWHERE
from labelwise.tasks.report import plots
from labelwise.tasks.report.parts import Headline, Panel, Section, attempt
from labelwise.tasks.report.views.base import TargetView
from labelwise.tasks.report.views.inputs import input_sections

_RESIDUAL_ROWS = 600


class NumberView(TargetView):
    @property
    def is_fitted(self) -> bool:
        return any(each.name == self.name for each in self._outcomes)

    @property
    def index(self) -> int:
        return [each.name for each in self._outcomes].index(self.name)

    @property
    def target(self) -> TargetOutcome:
        return self._outcomes[self.index]

    def headline(self) -> Headline:
        rmse, label = self.target.error.rmse, f"typical error in {self.name}"
        return Headline(
            "Unknown" if rmse is None else figure(rmse), label, describe_error(self.target)
        )

    def what_matters(self) -> list[Section]:
        return input_sections(self.evidence, self.index, self.name)

    def accuracy(self) -> list[Section]:
        makers = {
            "Learning curve": self._learning_curve,
            "Predicted against observed": self._held_out,
            "Recovery residual": self._recovery,
        }
        notes = [describe_model(self.target)]
        if self.evidence.settings.has_goal:  # the opening card then has no room for the error
            notes.insert(0, f"{ROUGH_ELSEWHERE} {describe_error(self.target)}")
        heading = f"How well {self.name} is predicted"
        return [Section(heading, attempt(makers), notes, has_small_panels=True)]

    @property
    def _outcomes(self) -> list[TargetOutcome]:
        return self.evidence.status.model.targets if self.evidence.status.model else []

    def _learning_curve(self) -> Panel | None:
        error = self.target.error
        if error.rmse is None:
            return Panel(f"The error cannot be estimated, as {error.reason}.")
        if not error.curve:
            return None
        caption = "The estimated error over the pool, by the number of labels."
        if error.at_twice_the_labels is not None:
            caption += " The forecast is for twice as many."
        return Panel(caption, plots.learning_curve(error, self.evidence.status.target_error))

    def _held_out(self) -> Panel:
        fit = self.evidence.model.fits[self.index]
        known = np.isfinite(fit.held_out)
        if not known.any():
            return Panel("There are too few labels to predict each from the others.")
        suspect = np.isin(np.flatnonzero(known), fit.suspects)
        caption = "Each label, predicted from the others. Chosen rows tend to be the harder ones."
        image = plots.predicted_against_observed(
            fit.observed[known], fit.held_out[known], suspect, log=fit.scale.log
        )
        return Panel(
            caption + " Suspect labels beyond the axis are at its end." * bool(suspect.any()), image
        )

    def _recovery(self) -> Panel | None:
        if not self.target.recovery_residual:  # the model is the network itself
            return None
        model = self.evidence.model.only(self.index)
        raw = self.evidence.subject(self.index).sample[:_RESIDUAL_ROWS]
        network = replace(model, by_network=True)
        return Panel(
            "`labelwise export` writes this network, and `labelwise predict` uses the model.",
            plots.recovery_residual(
                model.values(raw)[:, 0], network.values(raw)[:, 0], self.target.error.rmse
            ),
        )
