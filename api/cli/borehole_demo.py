"""`labelwise demo`: a surrogate from chosen labels, beside one from as many random labels."""

import tomllib
from pathlib import Path

import numpy as np

from labelwise import _borehole
from labelwise._functions import learn, load
from labelwise._model import Model
from labelwise.flows.launch import launch
from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.spaces.entries import parse_distribution
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import describe
from labelwise.tasks.runtime.monitor import ConsoleMonitor

_BUDGET, _POOL_ROWS, _TEST_ROWS, _RANDOM_TRIES = 120, 20_000, 5_000, 3
_ORACLE = "labelwise._borehole:flow"


def run_demo(folder: Path) -> None:
    study = Study(folder)
    if study.exists():
        is_free = study.manifest().settings.oracle == _ORACLE
    else:
        is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    inputs = study.path / "borehole.toml"
    if not (is_free or inputs.exists()):
        raise InputError(f"{folder} holds something else. Give --out a new folder.")
    study.path.mkdir(parents=True, exist_ok=True)
    inputs.write_text(_borehole.INPUTS, encoding="utf-8")
    options = {"inputs": str(inputs), "size": _POOL_ROWS, "target": "flow", "budget": _BUDGET}
    status = launch(folder, options | {"oracle": _ORACLE, "workdir": str(study.path)})
    pool, test, labels = _draw("pool", _POOL_ROWS), _draw("test", _TEST_ROWS), status.labels.have

    def error(model: Model) -> float:
        return float(np.sqrt(np.mean((model.predict(test) - _borehole.flow(*test.T)) ** 2)))

    def from_random_labels(seed: int) -> Model:
        flows = _borehole.flow(*pool.T)
        # The width shapes only the recovered network, which is slow to train and unused here.
        return learn(pool, flows.__getitem__, budget=labels, sampler="uniform", seed=seed, width=1)

    random = []
    with ConsoleMonitor().bar("Trying random labels", _RANDOM_TRIES) as advance:
        for seed in range(_RANDOM_TRIES):
            random.append(error(from_random_labels(seed)))
            advance(1)
    print(
        f"{describe(status)}\n\n"
        f"The true RMSE of the flow on {_TEST_ROWS:,} new boreholes, in m³/year:\n"
        f"  {labels} chosen labels  {figure(error(load(folder)))}\n"
        f"  {labels} random labels  {figure(float(np.median(random)))}  "
        f"(the same model; the median of {_RANDOM_TRIES} tries)\n"
        f"Open {folder / 'report.html'} for the plots."
    )


def _draw(purpose: str, rows: int) -> Floats:
    rng = stream(0, f"demo {purpose}")
    laws = [parse_distribution(*entry) for entry in tomllib.loads(_borehole.INPUTS).items()]
    return np.column_stack([law.draw(rows, rng) for law in laws])
