"""Values reach oracles and commands with their type and every digit."""

import numpy as np
import pandas as pd
import pytest
import zarr
from support import stages_of

import labelwise
from labelwise.numerics.errors import InputError
from labelwise.storage.study.folder import Study
from labelwise.tasks.labels.calls.requests import requests_for
from labelwise.tasks.labels.sources import label_source
from labelwise.tasks.pool import sources
from labelwise.tasks.runtime.job import InMemory

pytestmark = pytest.mark.slow

SEED = 1234567890123456789
FRAME = pd.DataFrame(
    {
        "x": np.arange(12) / 4,
        "on": np.arange(12) % 2 == 1,
        "plies": np.arange(12) % 5 - 1,
        "seed": SEED + np.arange(12) % 7,
        "spare": SEED - np.arange(12),
        "code": ["007", "010"] * 6,
    }
)


def requests(folder, given=None, change=None, **options):
    with stages_of(folder / "study", InMemory(given), budget=4, **options) as stages:
        pool = stages.pool
        if change:
            change(pool.record)
        return list(requests_for(stages.job.workspace, pool, range(pool.rows), ["y"], given))


def typed(rows):
    return [{name: (type(value), value) for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("kind", ["csv", "comma", "parquet", "xlsx", "large", "frame", "format 1"])
def test_a_table_keeps_its_types(tmp_path, monkeypatch, kind):
    path = tmp_path / f"pool.{kind if kind in ('parquet', 'xlsx') else 'csv'}"
    if kind == "parquet":
        FRAME.to_parquet(path)
    elif kind == "xlsx":
        FRAME.astype({"seed": str, "spare": str}).to_excel(path, index=False)
    else:
        FRAME.to_csv(path, index=False, sep=";", decimal="," if kind == "comma" else ".")
    if kind == "large":
        monkeypatch.setattr(sources, "ALL_TEXT_BYTES", 0)
    change = (lambda record: record.cell_types.clear()) if kind == "format 1" else None
    given, pool = (FRAME, None) if kind == "frame" else (None, path)
    found = requests(tmp_path, given, change, pool=pool, ignore="spare")
    assert typed(each.values for each in found) == typed(FRAME.to_dict("records"))
    words = {name: word.lower() for name, word in found[1].text.items()}
    assert words == dict(zip(FRAME, f"0.25 true 0 {SEED + 1} {SEED - 1} 010".split(), strict=True))


def test_an_integer_is_refused_before_it_is_rounded(tmp_path):
    frame = pd.DataFrame({"x": np.arange(1200) / 3, "n": [1, 2] * 599 + [SEED, 3]})
    with pytest.raises(InputError, match="--ignore 'n'"):
        requests(tmp_path, frame)
    assert requests(tmp_path, frame, ignore="n")[-2].values["n"] == SEED


@pytest.mark.parametrize("kind", ["array", "zarr", "npy"])
def test_an_array_of_integers_keeps_every_digit(tmp_path, kind):
    array = FRAME[["plies", "seed"]].to_numpy()
    zarr.save_array(tmp_path / "pool.zarr", array)
    np.save(tmp_path / "pool.npy", array)
    given, pool = (array, None) if kind == "array" else (None, f"pool.{kind}")
    found = requests(tmp_path, given, pool=pool)
    assert typed(each.values for each in found) == typed(
        {"c1": a, "c2": b} for a, b in array.tolist()
    )


def test_a_generated_pool_reaches_an_oracle_and_a_command_as_declared(tmp_path):
    (tmp_path / "inputs.toml").write_text(f"""
        x = {{distribution = "uniform", low = 0, high = 1}}
        on = {{distribution = "categories", values = [false, true]}}
        grade = {{distribution = "categories", values = [10, 2.0, "best"]}}
        seed = {{distribution = "integer", low = {SEED}, high = {SEED + 9}}}
        spare = {{distribution = "poisson", mu = 3}}
        name = {{distribution = "constant", value = "12"}}""")
    rows = labelwise.generate(tmp_path / "inputs.toml", size=9).to_dict("records")
    assert {type(row["grade"]) for row in rows} == {int, float, str}
    (tmp_path / "sim.py").write_text("def f(**row): print(row, file=open('got', 'a')); return 1")
    options = {"inputs": "inputs.toml", "size": 9, "ignore": "spare"}
    for source in ({"oracle": "sim:f"}, {"command": "sh -c 'echo $0 >> seeds; echo 1' {seed}"}):
        with stages_of(tmp_path / "study", budget=4, **options, **source) as stages:
            list(label_source(stages.job).request(stages.pool, range(9)))
    got = [eval(line) for line in (tmp_path / "got").read_text().splitlines()]
    assert typed(got) == typed({**row, "row_id": str(n)} for n, row in enumerate(rows))
    assert (tmp_path / "seeds").read_text().split() == [str(row["seed"]) for row in rows]


def test_the_oracle_of_learn_may_name_the_columns_of_a_frame():
    got = []
    model = labelwise.learn(
        FRAME,
        lambda x, on, **rest: got.append({"x": x, "on": on, **rest}) or x,
        budget=8,
        features="x",
        degree=1,
    )
    rows = [int(row.pop("row_id")) for row in got]
    assert sorted(rows) == model.rows.tolist()
    assert typed(got) == typed(FRAME.iloc[rows].to_dict("records"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_oracle_of_values_may_fail_a_row_or_one_of_its_targets(tmp_path):
    script = iter([None, {"u": 1, "v": 2}, float("nan"), {"v": 3}, "diverged", {"v": 5, "u": 4}])

    def oracle(x, on):
        return next(script, (x, -x))

    labelwise.learn(FRAME[["x", "on"]], oracle, budget=8, degree=1, study=tmp_path)
    found = [entry.values for entry in Study(tmp_path).ledger.read().entries]
    assert found[:6] == [{}, {"u": 1, "v": 2}, {}, {"v": 3}, {}, {"u": 4, "v": 5}]
