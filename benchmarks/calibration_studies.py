"""Whole studies, recorded so that their error statements can be made again at no cost."""

import tempfile
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
from problems import KINDS, draw_problem
from simulators import SIMULATORS, simulate

from labelwise._functions import _job
from labelwise.tasks.model import judging
from labelwise.tasks.model.prediction import raw_rows
from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.pipeline.stages import Stages

POOL_ROWS, TEST_ROWS = 3000, 3000


def split(folder, name, seed):
    """Pool inputs and labels, then test inputs and labels. A small table gives a third to tests."""
    rows = POOL_ROWS + TEST_ROWS
    if name in KINDS:
        table = draw_problem(name, seed, rows)
    elif name in SIMULATORS:
        table = simulate(name, 5 * rows)
    else:
        table = pd.read_parquet(next(folder.rglob(f"{name}.parquet")))
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))[:rows]]
    cut = TEST_ROWS if len(table) == rows else len(table) // 3
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(dtype=np.float64)
    return X.iloc[cut:].reset_index(drop=True), y[cut:], X.iloc[:cut], y[:cut]


class WatchedStages(Stages):
    """Keeps what each fit was judged by, with its predictions for the test rows."""

    def __init__(self, job, test, fits):
        super().__init__(job)
        self.test, self.fits = test, fits

    def fit_model(self, labels, *, final):
        with patch.object(judging, "assess", wraps=judging.assess) as assess:
            reference = super().fit_model(labels, final=final)
        if assess.called:
            inputs = SimpleNamespace(schema=self.pool.schema, columns=self.pool.record.columns)
            (fit,) = self.fit.targets.values()
            raw = raw_rows(inputs, self.test)
            tested = fit.scale.inverse(self.fitter.predict(fit.predictor, raw))
            arguments, keywords = assess.call_args
            # One copy of the pool's sample serves all the fits.
            keywords["reference"] = (self.fits[0][1] if self.fits else keywords)["reference"]
            self.fits.append((arguments, keywords, tested, final))
        return reference


def record(folder, name, seed, budgets, options):
    """The test labels and the fits of a study whose budget is raised to each of `budgets`.

    It is `labelwise.learn` up to the recovery of the network, which no statement depends on.
    """
    pool, y, test, truth = split(folder, name, seed)
    fits = []
    with tempfile.TemporaryDirectory() as study:
        for budget in (each for each in budgets if each <= len(pool)):
            settings = {**options, "budget": budget, "seed": seed}
            with _job(pool, y.__getitem__, study, settings) as job:
                stages = WatchedStages(job, test, fits)
                stages.fit_model(buy_labels(stages), final=True)
    return truth, fits
