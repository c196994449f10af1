"""`labelwise backtest`: whole studies on a labelled file, judged on rows that they never saw."""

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
from labelwise.storage.study.settings import Settings, updated
from labelwise.storage.tables import frame_table, to_raw
from labelwise.tasks.backtest.comparison import RANDOM, Backtest, compare, curve_of, label_counts
from labelwise.tasks.backtest.data import Labelled, Split, read_labelled
from labelwise.tasks.backtest.summary import describe_backtest, draw_backtest
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.runtime.compute import Compute, computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.monitor import ConsoleMonitor, Monitor
from labelwise.tasks.runtime.session import running

_METHOD = {"family", "degree", "basis", "workdir", "rounds", "activation", "width"}
_PLOT_KINDS = ("png", "svg", "pdf")
_FEWEST_TEST_ROWS = 10
# Errors below this share of the target's spread are rounding, and count as equal.
_EXACT = 1e-9


def run_backtest(options: dict[str, Any], *, seeds: int, plot: Path, as_json: bool) -> None:
    """Print the table, or JSON, and write the plot. `options["pool"]` is the labelled file."""
    kind = plot.suffix.lower().removeprefix(".")
    if kind not in _PLOT_KINDS or plot.is_dir():
        raise InputError(f"Cannot draw to {plot}. Give --out a .png, .svg or .pdf file.")
    result = backtest(updated(None, options), seeds=seeds, monitor=ConsoleMonitor())
    # Printed first, so that a plot that cannot be written does not cost the results.
    print(result.model_dump_json(indent=1) if as_json else describe_backtest(result), flush=True)
    with replacing(plot) as file:
        file.write(draw_backtest(result, kind))
    if not as_json:
        print(f"The plot is in {plot}.")


def backtest(settings: Settings, *, seeds: int, monitor: Monitor) -> Backtest:
    budget = _checked_budget(settings)
    data = read_labelled(settings, monitor)
    if budget > data.pool_rows or data.test_rows < _FEWEST_TEST_ROWS:
        raise InputError(
            f"A fifth of the {len(data.labels):,} labelled rows is held out for testing, which "
            f"leaves {data.pool_rows:,} to choose from. Give at least {5 * _FEWEST_TEST_ROWS} "
            "rows, and a --budget no larger than what is left."
        )
    splits = {seed: data.split(seed) for seed in range(settings.seed, settings.seed + seeds)}
    with computing() as compute:
        shared, dimension = _shared_options(settings, data, splits[settings.seed])
        counts, samplers = label_counts(budget, dimension), _samplers(settings)
        trials = [
            _Trial(splits[seed], shared | {"sampler": sampler, "budget": count, "seed": seed})
            for sampler, count, seed in product(["uniform", *samplers], counts, splits)
        ]
        errors: list[float] = []
        with monitor.bar("Running studies", len(trials)) as advance:

            def take(error: float) -> None:
                errors.append(error)
                advance(1)

            compute.each(_Trial.test_error, trials, take)
    floored = np.maximum(errors, _EXACT * data.labels.std())
    random, *chosen = floored.reshape(-1, len(counts), seeds)
    return Backtest(
        target=data.target,
        family=settings.basis or shared["family"],
        degree=shared["degree"],
        pool_rows=data.pool_rows,
        test_rows=data.test_rows,
        seeds=list(splits),
        labels=counts,
        random=curve_of(random),
        samplers={
            name: compare(counts, own, random) for name, own in zip(samplers, chosen, strict=True)
        },
    )


def _checked_budget(settings: Settings) -> int:
    if len(settings.target) != 1:
        raise InputError("A backtest is for one target. Name it with --target NAME, once.")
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
    others = ["bss", "leverage"] if family_of(settings).is_fixed else []
    return list(dict.fromkeys([settings.sampler, *others]))


def _shared_options(settings: Settings, data: Labelled, split: Split) -> tuple[dict[str, Any], int]:
    """The options of every study, and the size of a fixed family's basis.

    The family is settled at the full budget, so that all samplers and counts fit the same one.
    """
    options = settings.model_dump(include=_METHOD) | {
        "target": data.target,
        "features": [column.name for column in data.columns],
        "categorical": [column.name for column in data.columns if column.kind == "category"],
        "numeric": [column.name for column in data.columns if column.kind == "number"],
    }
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
        given = InMemory(self.split.pool, lambda rows: self.split.pool_labels[rows])
        with tempfile.TemporaryDirectory("-labelwise") as folder:
            study = Study(Path(folder) / "study")
            with running(study, self.options) as settings:
                yield Job(study, settings, Compute(), _Quiet(), given)

    def test_error(self) -> float:
        """Run the study's own stages, with a prediction in place of the network's recovery."""
        with self.job() as job:
            stages = Stages(job)
            stages.fit_model(buy_labels(stages), final=True)
        assert stages.fit is not None
        pool, (fitted,) = stages.pool, stages.fit.targets.values()
        batches = frame_table(self.split.test).batches()
        raw = np.concatenate([to_raw(pool.schema, batch, grow=False) for batch in batches])
        predictions = fitted.scale.inverse(stages.fitter.predict(fitted.predictor, raw))
        return float(np.sqrt(np.mean((predictions - self.split.test_labels) ** 2)))
