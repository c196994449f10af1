"""A small lab: a pool, a study that waits for its sheet, and ways to fill that in."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from support import Recorder, save, stages_of

from labelwise.cli.intake import change_labels
from labelwise.storage.study.folder import Study
from labelwise.tasks.model.training import training_set
from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.pipeline.preflight import preflight

_RNG = np.random.default_rng(0)
POOL = pd.DataFrame(
    {
        "sample": range(119, -1, -1),
        "heat": _RNG.integers(20, 100, 120),
        "dose": _RNG.uniform(0.5, 9, 120).round(6),
        "solvent": _RNG.choice(["water", "Ether", "1-2"], 120),
    }
)
TRUTH = (POOL["heat"] / 10 + POOL["dose"]).round(6)


@dataclass
class Bench:
    folder: Path
    notices: list = field(default_factory=list)

    @property
    def study(self):
        return Study(self.folder / "study")

    def start(self, pool=POOL, **options):
        save(pool, self.folder / "pool.csv")
        usual = {"pool": "pool.csv", "budget": 12, "family": "linear", "ignore": "sample"}
        return self.run(**usual | {"target": "y"} | options)

    def run(self, **options):
        """A run up to its last label. Returns its progress, and keeps its training set."""
        with stages_of(self.study.path, **{"target": None} | options) as stages:
            stages.job.monitor = Recorder(notices=self.notices)
            preflight(stages.job)
            buy_labels(stages)
            stages.job.study.mark("waiting")
            progress, targets = stages.progress, stages.job.settings.target
            self.training = training_set(stages.job.compute, stages.pool, progress, targets)
            return progress

    def sheet(self):
        return pd.read_csv(self.study.sheet_path, dtype=str, keep_default_na=False)

    def filled(self):
        sheet = self.sheet()
        return sheet.assign(y=TRUTH[sheet["row_id"].astype(int)].astype(str).to_numpy())

    def hand_in(self, sheet, /, **options):
        save(sheet, self.study.sheet_path)
        return self.run(**options)

    def label(self, *lines, mode="add", name="more.csv", header="row_id,y", withdraw=()):
        (path := self.folder / name).write_text("\n".join([header, *lines, ""]))
        change_labels(self.study.path, [path] if lines else [], list(withdraw), {}, mode)

    def labels(self, row, target="y"):
        standing = self.study.ledger.read().standing(int(row)).values()
        return [each.labels[target] for each in standing if target in each.labels]
