"""A class or a curve: its error, and the tables and plots behind that figure."""

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from matplotlib.ticker import PercentFormatter

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.kind_outcomes import ClassOutcome, CurveOutcome
from labelwise.tasks.model.kinds.curves import EXAMPLES
from labelwise.tasks.progress.kind_statements import (
    class_table,
    confusion_table,
    describe_target,
    percent,
)
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.report import plots
from labelwise.tasks.report.parts import Bar, Headline, Panel, Section, Table, attempt
from labelwise.tasks.report.views.base import TargetView
from labelwise.tasks.report.views.kind_effects import (
    Dependence,
    class_effect,
    curve_effect,
    partial_dependence,
)

_MOST_IN_A_MATRIX = 20
_SHUFFLED_ROWS, _MOST_SHUFFLED, _MOST_BARS = 256, 40, 10
_CURVES_DRAWN = 40
_MOST_EFFECTS, _SLIGHTEST_EFFECT = 3, 0.01


class KindView(TargetView):
    effect_note: ClassVar[str]
    effect_steps: ClassVar[int]

    @property
    def is_fitted(self) -> bool:
        return self.target is not None

    @property
    def target(self) -> Any:
        model = self.evidence.status.model
        return (
            next((each for each in model.others if each.name == self.name), None) if model else None
        )

    @property
    def fit(self) -> Any:
        return self.evidence.model.others[self.name]

    @property
    def sample(self) -> Floats:
        assert self.evidence.model.observations
        return self.evidence.model.observations.sample[:_SHUFFLED_ROWS]

    def what_matters(self) -> list[Section]:
        sections = [Section(f"What matters for {self.name}", attempt(self.overview()))]
        with suppress(LabelwiseError, OSError):  # the panels already name the fault
            heading = f"The effect of each input on {self.name}"
            note = f"{self.effect_note} These are associations, which need not be causes."
            sections.append(Section(heading, self._effects(), [note], has_small_panels=True))
        return sections

    @abstractmethod
    def effect(self, found: Dependence) -> Panel: ...

    def _effects(self) -> dict[str, Panel]:
        model, panels = self.evidence.model, {}
        places = {each.name: j for j, each in enumerate(model.schema.columns) if not each.block}
        leading = [name for name, share in self._shares.items() if share >= _SLIGHTEST_EFFECT]
        for name in [name for name in leading if name in places][:_MOST_EFFECTS]:
            found = partial_dependence(
                lambda raw: self.outputs(model.encoding(raw)),
                self.sample,
                model.schema.columns[places[name]],
                places[name],
                steps=self.effect_steps,
            )
            panels[name] = self.effect(found)
        return panels

    def overview(self) -> dict[str, Any]:
        return {"Which inputs matter": self._importance}

    def outputs(self, Z: Floats) -> Floats:
        """(rows, outputs): what the inputs are judged by."""
        return np.asarray(self.fit.predict(Z))

    @cached_property
    def _shares(self) -> dict[str, float]:
        """Jansen's estimate of each total Sobol index, summed over the outputs; largest first."""
        model, raw = self.evidence.model, self.sample
        names = np.array([column.block or column.name for column in model.schema.columns])
        if len(inputs := list(dict.fromkeys(names.tolist()))) > _MOST_SHUFFLED:
            return {}
        before, others = self.outputs(model.encoding(raw)), stream(0, "report").permutation(raw)
        if not (variance := before.var(axis=0).sum()) > 1e-20 * np.square(before).mean():
            return {}
        shares = {}
        for name in inputs:
            after = self.outputs(model.encoding(np.where(names == name, others, raw)))
            shares[name] = float(np.square(after - before).sum(axis=1).mean() / 2 / variance)
        return dict(sorted(shares.items(), key=lambda each: -each[1]))

    def _importance(self) -> Panel | None:
        shares, raw = self._shares, self.sample
        if len(ranked := list(shares)[:_MOST_BARS]) < 2:
            return None
        full = shares[ranked[0]] or 1.0
        return Panel(
            "Each input's share of the variance of the predictions, with its interactions (its "
            f"total Sobol index), roughly estimated by shuffling it among {len(raw)} rows.",
            bars=[Bar(name, f"{shares[name]:.0%}", (0, shares[name] / full)) for name in ranked],
        )

    def learning_curve(self) -> Panel | None:
        if not self.target.error.curve:
            return None
        axes = plots.new_axes("labels", f"estimated {self.fit.measure}")
        counts, errors = zip(*self.target.error.curve, strict=True)
        axes.plot(counts, errors, "o-", color=plots.BLUE, markersize=4, label="estimate")
        ends = self.fit.error[1:]
        axes.vlines(counts[-1], *ends, color=plots.BLUE, alpha=0.25, lw=7, label="90% interval")
        if (goal := self.evidence.status.target_error) is not None:
            axes.axhline(goal, color=plots.GREEN, linestyle=":", label="target")
        if isinstance(self.target, ClassOutcome):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlim=(0, None), ylim=(0, None))
        caption = "The estimated error over the pool, by the number of labels."
        return Panel(caption, plots.render(axes))


class ClassView(KindView):
    effect_note = "The mean probability of each class, as each leading input is varied alone."
    effect_steps = 12

    def effect(self, found: Dependence) -> Panel:
        return class_effect(found, list(self.target.counts))

    def headline(self) -> Headline:
        accuracy = percent(self.target.error.accuracy.value)
        return Headline(accuracy, f"accuracy for {self.name}", describe_target(self.target)[0])

    def outputs(self, Z: Floats) -> Floats:
        return np.asarray(self.fit.probabilities(Z))

    def accuracy(self) -> list[Section]:
        makers = {
            "Each class": self._classes,
            "Confusion matrix": self._confusion,
            "Learning curve": self.learning_curve,
        }
        heading = f"How well {self.name} is predicted"
        return [Section(heading, attempt(makers), describe_target(self.target)[-1:])]

    def _classes(self) -> Panel:
        header, *rows = class_table(self.target)
        caption = (
            "Recall is the share of a class's rows that are predicted as such. The figures are "
            "for the pool; the labelled rows were chosen to be hard, and fare worse."
        )
        return Panel(caption, table=Table(header, rows), is_wide=True)

    def _confusion(self) -> Panel:
        if (classes := len(self.target.counts)) > _MOST_IN_A_MATRIX:
            return Panel(f"It has {classes} rows; `labelwise status --json` gives it.")
        header, *rows = confusion_table(self.target)
        caption = "Estimated shares of the pool. Each row is a true class."
        return Panel(caption, table=Table(header, rows), is_wide=classes > 4)


class CurveView(KindView):
    effect_note = "The mean predicted curve, with each leading input set to a few of its values."
    effect_steps = 3

    def effect(self, found: Dependence) -> Panel:
        return curve_effect(found, self.name)

    def headline(self) -> Headline:
        target: CurveOutcome = self.target
        rmse = "Unknown" if target.error.rmse is None else figure(target.error.rmse)
        return Headline(rmse, f"typical error in {self.name}", describe_target(target)[0])

    def overview(self) -> dict[str, Any]:
        return {f"{self.name} over the pool": self._family, **super().overview()}

    def accuracy(self) -> list[Section]:
        examples = {
            f"The {rank} prediction": partial(self._example, place)
            for place, rank in enumerate(EXAMPLES)
        }
        note = (
            "Three labelled curves, each predicted from the others, with its 90% band. "
            + describe_target(self.target)[-1]
        )
        panels = attempt(examples | {"Learning curve": self.learning_curve})
        return [Section(f"How well {self.name} is predicted", panels, [note])]

    def _family(self) -> Panel:
        curves = self.fit.predict(self.evidence.model.encoding(self.sample))
        axes, points = plots.new_axes("", ""), np.arange(1, curves.shape[1] + 1)
        low, middle, high = np.quantile(curves, [0.05, 0.5, 0.95], axis=0)
        axes.fill_between(
            points, low, high, color=plots.BLUE, alpha=0.15, lw=0, label="90% of rows"
        )
        axes.plot(points, curves[:_CURVES_DRAWN].T, color=plots.GREY, lw=0.5, alpha=0.7)
        axes.plot(points, middle, color=plots.BLUE, label="median")
        caption = "The predicted curves of some rows of the pool, and their range at each point."
        return Panel(caption, plots.render(axes), axes=("point", self.name))

    def _example(self, place: int) -> Panel:
        seen, predicted, half = self.fit.examples[place]
        axes, points = plots.new_axes("", ""), np.arange(1, len(seen) + 1)
        low, high = predicted - half, predicted + half
        axes.fill_between(points, low, high, color=plots.BLUE, alpha=0.2, lw=0, label="90% band")
        axes.plot(points, predicted, color=plots.BLUE, label="predicted")
        axes.plot(points, seen, "--", color=plots.ORANGE, linewidth=1.2, label="observed")
        return Panel("", plots.render(axes), axes=("point", self.name))
