"""select, learn and load. They run the flow's own stages, without Prefect."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from labelwise._inputs import inputs_file
from labelwise._model import Model
from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool import blocks
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import anchored, targets_named_in
from labelwise.storage.study.settings import GOAL_OPTIONS, Family, Sampler, scaled_targets_in
from labelwise.tasks.labels.unsaved import UnsavedError
from labelwise.tasks.model.observations import stored_observations
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.pipeline.direct import run_stages, select_only
from labelwise.tasks.pipeline.preflight import preflight
from labelwise.tasks.pool.generation import read_inputs
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running
from labelwise.tasks.scoring.bases import OwnBasis

_NOT_FROM_PYTHON = ("pool", "labels", "oracle", "workdir")


@dataclass(frozen=True)
class Selection:
    """Distinct pool positions, ascending. `weights @ f(X[rows])` estimates f's pool mean."""

    rows: Ints
    weights: Floats
    certificate: Certificate


def select(
    X: Any = None,
    *,
    budget: float | None = None,
    epsilon: float | None = None,
    family: Family | None = None,
    degree: int | None = None,
    sampler: Sampler | None = None,
    seed: int | None = None,
    **options: Any,
) -> Selection:
    """Choose the rows worth labelling, in one batch and without seeing a label.

    Args:
        X: an array, a data frame, a Zarr or Dask array, or the path of a table or a Zarr array.
        budget: how many distinct rows to choose.
        epsilon: in place of a budget, the expected excess error to guarantee.
        options: any other option of `labelwise run`, such as `workers` or `ignore`. `basis` may be
            a function from (rows, inputs) to (rows, features).
    """
    options |= {"budget": budget, "epsilon": epsilon, "family": family, "degree": degree}
    options |= {"sampler": sampler, "seed": seed, "rounds": 1, "target_error": None}
    for name in options.keys() & {*GOAL_OPTIONS, "batch"}:
        raise InputError(f"{name!r} needs labels, and `select` sees none. Use `learn`.")
    with _job(X, None, None, options) as job:
        request = select_only(job)
    assert request.certificate is not None
    rows = np.array(sorted(request.rows), dtype=np.int64)
    weights = np.array([request.weights[row] for row in rows.tolist()]) / request.pool_rows
    return Selection(rows, weights, request.certificate)


def learn(
    X: Any = None,
    oracle: Callable[..., Any] | None = None,
    *,
    budget: float | None = None,
    epsilon: float | None = None,
    family: Family | None = None,
    degree: int | None = None,
    sampler: Sampler | None = None,
    seed: int | None = None,
    study: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Choose rows, get their labels from `oracle`, fit a model and recover its network.

    Args:
        X: the pool, as for `select`; or leave it out, and give `inputs` as for `generate`.
        oracle: takes an array of pool positions and returns their labels: (rows,), or
            (rows, targets), or a data frame. A row with NaN is replaced by another. With
            `inputs`, or with several parameters named after columns, it gets one row's values.
            In its place, `command` may name a program.
        study: a folder that keeps every label, so that another call goes on from there.
        options: any other option of `labelwise run`, such as `rounds` or `target_error`.
    """
    if oracle is not None and options.get("command"):
        raise InputError("An oracle and a command exclude each other. Give one of them.")
    if not callable(oracle) and not options.get("command"):
        raise InputError("The oracle must be a function of positions, like lambda rows: y[rows].")
    options |= {"budget": budget, "epsilon": epsilon, "family": family, "degree": degree}
    options |= {"sampler": sampler, "seed": seed}
    with _job(X, oracle, study, options) as job:
        job.study.mark(run_stages(job))
        stored = open_model(job.study)
    if isinstance(stored.basis, OwnBasis):
        stored = replace(stored, basis=replace(stored.basis, function=job.given.basis))
    for warning in stored.outcome.warnings:
        job.monitor.notice(warning)
    return Model(stored)


def load(study: str | os.PathLike[str]) -> Model:
    """The model of a study folder."""
    stored = open_model(Study(study))
    return Model(
        replace(stored, observations=stored.observations or stored_observations(Study(study)))
    )


@contextmanager
def _job(
    X: Any,
    oracle: Callable[[Ints], Any] | None,
    folder: str | os.PathLike[str] | None,
    options: dict[str, Any],
) -> Iterator[Job]:
    for name in options.keys() & set(_NOT_FROM_PYTHON):
        raise InputError(f"{name!r} is for `labelwise run`. Here, pass the pool and the oracle.")
    basis = options["basis"] if callable(options.get("basis")) else None
    if basis is not None:
        options["basis"] = f"{basis.__module__}:{getattr(basis, '__qualname__', 'basis')}"
    if X is not None and options.get("inputs") is not None:
        raise InputError("A pool and `inputs` exclude each other. Give one of them.")
    options["pool"] = location = _location(X)
    is_new = folder is None or not Study(folder).exists()
    if is_new and options.get("target") is None:
        options["target"] = _implied_targets(options, _column_names(X))
    given = InMemory(None if location else X, oracle, basis, options.get("target") is not None)
    given = replace(given, waits_for_queue=True)
    with ExitStack() as stack:
        study = Study(folder or stack.enter_context(_temporary_study()))
        columns = _column_names(X)
        if options.get("inputs") is not None:
            options["inputs"] = inputs_file(options["inputs"], study)
            columns = _column_names(read_inputs(Path(options["inputs"]).expanduser()))
        if is_new and not given.targets_named:
            # The target is never an input, so its default name must not be that of a column.
            options["target"] = "(label)" if "y" in columns or location else "y"
        settings = stack.enter_context(running(study, anchored(options, Path.cwd())))
        if folder is None and settings.store:
            stack.callback(blocks.remove, study.array_url(""))
        compute = computing(workers=settings.workers, scheduler=settings.scheduler)
        job = Job(study, settings, stack.enter_context(compute), Monitor(), given)
        preflight(job)
        yield job


@contextmanager
def _temporary_study() -> Iterator[str]:
    """Removed afterwards, unless the work fails with labels in it."""
    folder = tempfile.mkdtemp("-labelwise")
    try:
        yield folder
    except BaseException as error:
        if isinstance(error, UnsavedError) or Study(folder).ledger.read().values:
            error.add_note(f"The labels so far are kept. To go on, pass study={folder!r}.")
        else:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _location(X: Any) -> str | None:
    """Where the pool lies, if it can be read from there."""
    if isinstance(X, str | os.PathLike):
        return os.fspath(X)
    if isinstance(X, zarr.Array) and isinstance(X.store, zarr.storage.LocalStore):
        return str(X.store.root / X.path)
    return None


def _implied_targets(options: dict[str, Any], columns: set[str]) -> list[str] | None:
    """The targets that the goal, `bounds` or `log` name. y1, y2 and so on go by their numbers."""
    names = targets_named_in(options) or scaled_targets_in(options)
    numbers = [re.fullmatch("y([1-9][0-9]{0,2})", name) for name in names]
    if names and all(numbers):
        count = max(2, *(int(number[1]) for number in numbers if number))
        return [f"y{number}" for number in range(1, count + 1)]
    if len(names) > 1 and not options.get("read"):
        Monitor().notice(
            f"Unless the oracle names its answers, they are taken to be {', '.join(names)}, in "
            "that order. Give target=[...] to say so yourself."
        )
    for name in (name for name in names if name.casefold() in columns):
        Monitor().notice(
            f"X has a column {name!r}, which is taken for the target and is no input. If it is an "
            "input, give the target another name."
        )
    return names or None


def _column_names(X: Any) -> set[str]:
    columns = getattr(X, "column_names", getattr(X, "columns", X if isinstance(X, dict) else ()))
    return {str(name).strip(" _").casefold() for name in columns}
