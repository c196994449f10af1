"""`labelwise backtest`: whole studies on a labelled file, beside studies on random labels."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from labelwise.numerics.analysis.assessment import FEWEST_LABELS
from labelwise.numerics.errors import InputError
from labelwise.storage.records import replacing
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import updated
from labelwise.storage.study.outputs import check_output
from labelwise.storage.study.settings import GOAL_OPTIONS, Settings
from labelwise.tasks.backtest.comparison import RANDOM, Backtest, compare, curve_of, label_counts
from labelwise.tasks.backtest.data import Labelled, Split, read_labelled
from labelwise.tasks.backtest.measures import measure_of
from labelwise.tasks.backtest.measures.base import Measure
from labelwise.tasks.backtest.summary import backtest_json, describe_backtest, draw_backtest
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.runtime.compute import Compute, computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.monitor import ConsoleMonitor, Monitor
from labelwise.tasks.runtime.session import running

_METHOD = {
    *("target", "bounds", "log", "classes", "curve", *GOAL_OPTIONS),
    *("family", "degree", "basis", "workdir", "rounds", "batch", "activation", "width"),
}
_PLOT_KINDS = ("png", "svg", "pdf")
_FEWEST_TEST_ROWS = 10


def run_backtest(options: dict[str, Any], *, seeds: int, plot: Path, as_json: bool) -> None:
    """Print the table, or JSON, and write the plot. `options["pool"]` is the labelled file."""
    kind = plot.suffix.lower().removeprefix(".")
    if kind not in _PLOT_KINDS or plot.is_dir():
        raise InputError(f"Cannot draw to {plot}. Give --out a .png, .svg or .pdf file.")
    check_output(plot, None, options["pool"])
    result = backtest(updated(None, options), seeds=seeds, monitor=ConsoleMonitor())
    # Printed first, so that a plot that cannot be written does not cost the results.
    print(backtest_json(result) if as_json else describe_backtest(result), flush=True)
    with replacing(plot) as file:
        file.write(draw_backtest(result, kind))
    if not as_json:
        print(f"The plot is in {plot}.")


def backtest(settings: Settings, *, seeds: int, monitor: Monitor) -> Backtest:
    budget, kind = _checked_budget(settings), measure_of(settings)
    data = read_labelled(settings, monitor)
    measure, test_rows = kind(settings, data), data.rows // 5 * kind.holds_out
    measure.check()
    _check_size(budget, data.rows, test_rows, holds_out=kind.holds_out)
    numbers = range(settings.seed, settings.seed + seeds)
    splits = {seed: data.split(seed, test_rows) for seed in numbers}
    with computing() as compute:
        shared, dimension = _shared_options(settings, data, splits[settings.seed])
        counts, samplers = label_counts(budget, dimension, settings.batch), _samplers(settings)
        trials = [
            _Trial(splits[seed], shared | {"sampler": sampler, "budget": count, "seed": seed})
            for sampler, count, seed in product(["uniform", *samplers], counts, splits)
        ]
        scores: list[dict[str, float]] = []
        with monitor.bar("Running studies", len(trials)) as advance:

            def take(score: dict[str, float]) -> None:
                scores.append(score)
                advance(1)

            compute.each(lambda trial: trial.score(measure), trials, take)
    table = np.reshape(
        [list(each.values()) for each in scores], (len(samplers) + 1, len(counts), seeds, -1)
    )
    random, *chosen = (
        curve_of(kind, dict(zip(scores[0], np.moveaxis(part, 2, 0), strict=True))) for part in table
    )
    return Backtest(
        measure=kind,
        title=measure.title,
        target=", ".join(settings.target),
        family=settings.basis or shared["family"],
        degree=shared["degree"],
        pool_rows=data.rows - test_rows,
        test_rows=test_rows,
        seeds=list(splits),
        labels=counts,
        random=random,
        samplers={
            name: compare(kind, counts, own, random)
            for name, own in zip(samplers, chosen, strict=True)
        },
    )


def _check_size(budget: int, rows: int, test_rows: int, *, holds_out: bool) -> None:
    if holds_out and (budget > rows - test_rows or test_rows < _FEWEST_TEST_ROWS):
        raise InputError(
            f"A fifth of the {rows:,} labelled rows is held out for testing, which leaves "
            f"{rows - test_rows:,} to choose from. Give at least {5 * _FEWEST_TEST_ROWS} rows, and "
            "a --budget no larger than what is left."
        )
    if budget > rows:
        raise InputError(f"The file has only {rows:,} labelled rows. Give a smaller --budget.")


def _checked_budget(settings: Settings) -> int:
    if not settings.target:
        raise InputError("A backtest needs a target. Name it with --target NAME, or give a goal.")
    if settings.cost or (settings.budget or 0) < FEWEST_LABELS:
        raise InputError(
            f"A backtest counts labels. Give --budget {FEWEST_LABELS} or more, and no cost column."
        )
    if settings.sampler == "uniform":
        raise InputError(
            f"The uniform sampler is the {RANDOM} baseline itself. Drop --sampler, or name another."
        )
    return int(settings.budget or 0)


def _samplers(settings: Settings) -> list[str]:
    others = ["bss", "leverage"] if family_of(settings).is_fixed and not settings.has_goal else []
    return list(dict.fromkeys([settings.sampler, *others]))


def _shared_options(settings: Settings, data: Labelled, split: Split) -> tuple[dict[str, Any], int]:
    """The options of every study, and the size of a fixed family's basis.

    The family is settled at the full budget, so that all samplers and counts fit the same one.
    """
    plain = [column for column in data.columns if not column.block]
    options = settings.model_dump(include=_METHOD) | {
        "features": data.inputs.column_names,
        "categorical": [column.name for column in plain if column.kind == "category"],
        "numeric": [column.name for column in plain if column.kind == "number"],
    }
    if settings.family != "network" and not (settings.classes or settings.curve):
        # It would shape only the recovered network, which is unused.
        options["width"] = 1
    if not family_of(settings).is_fixed:
        return options, 0
    if settings.family == "auto" and not settings.basis:
        options["family"] = "polynomial"
    with _Trial(split, options | {"budget": settings.budget}).job() as job:
        stages = Stages(job)
        pool = stages.read_pool()
        stages.check_budget(pool, stages.score_pool(pool))
        dimension = stages.fitter.dimension
    return options | {"degree": job.settings.degree}, dimension


class _Quiet(Monitor):
    """The file's notices were given once, when it was read."""

    def notice(self, text: str) -> None:
        pass


@dataclass(frozen=True)
class _Trial:
    split: Split
    options: dict[str, Any]

    @contextmanager
    def job(self) -> Iterator[Job]:
        labels = self.split.pool_labels.items()
        given = InMemory(self.split.pool, lambda rows: {name: y[rows] for name, y in labels})
        with tempfile.TemporaryDirectory("-labelwise") as folder:
            study = Study(Path(folder) / "study")
            with running(study, self.options) as settings:
                yield Job(study, settings, Compute(), _Quiet(), given)

    def score(self, measure: Measure) -> dict[str, float]:
        with self.job() as job:
            stages = Stages(job)
            return measure.score(stages, buy_labels(stages), self.split)
