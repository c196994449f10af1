"""Studies that seek the best rows, and what `labelwise best` says of them."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from support import Recorder, command_line, make_pool, run_study, save, truth

import labelwise
from labelwise import InputError
from labelwise.cli.best import show_best
from labelwise.storage.study.answer import read_answer
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import describe

pytestmark = pytest.mark.slow

POOL = make_pool(800, noise=0).assign(mass=lambda frame: frame["a"] + frame["b"])


def seek(folder, frame=POOL, **options):
    path = save(frame, folder / "pool.parquet")
    options = {"pool": path, "labels": path, "family": "linear", "budget": 32, **options}
    named = f"{options.get('require')} {options.get('minimize')}"
    ignore = ["mass"] if "mass" in frame and "mass" not in named else None
    return run_study(folder / "study", ignore=ignore, **options)


def asked(folder):
    return [row for each in Study(folder / "study").rounds() for row in each.rows]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best")
    return folder, seek(folder, maximize="y", batch=8)


def test_most_of_the_best_rows_are_found(finished):
    folder, status = finished
    assert len(set(POOL["y"].nlargest(8).index) & set(asked(folder))) >= 7
    winner = status.answer.best.measured[0]
    assert winner.row == POOL["y"].idxmax()
    assert winner.inputs == POOL.loc[winner.row, ["a", "b", "kind"]].to_dict()
    assert status.answer.best.by_round["y"][-1] == (32, POOL["y"].max())
    assert status.answer.best.prospects.chance_in_pool < 0.1
    assert f"The best row measured is row {winner.row}," in describe(status)


def test_the_command_shows_measured_and_promising_rows(finished, capsys):
    folder, _ = finished
    shown = json.loads(command_line("best", folder / "study", "--json").stdout)
    assert {row["row"] for row in shown["measured"]} <= set(asked(folder))
    assert len({row["row"] for row in shown["promising"]} - set(asked(folder))) == 10
    ends = [(row["estimates"]["y"], POOL["y"][row["row"]]) for row in shown["promising"]]
    assert sum(each["low"] <= value <= each["high"] for each, value in ends) >= 7
    show_best(folder / "study", as_json=False)
    assert "not yet measured" in capsys.readouterr().out


def test_a_finished_study_does_no_work_again(finished):
    run_study(finished[0] / "study", monitor := Recorder())
    assert monitor.work == []


def test_requirements_are_met(tmp_path):
    best = seek(tmp_path, maximize="y", require="mass <= 0").answer.best
    assert best.measured[0].row == POOL["y"][POOL["mass"] <= 0].idxmax()
    assert all(row.measured["mass"] <= 0 for row in best.measured)
    for row in best.promising:
        assert row.chance_to_meet == pytest.approx(int(POOL["mass"][row.row] <= 0), abs=0.6)
        assert row.chance_to_meet > 0.05


def test_the_nearest_rows_are_shown_if_none_meets_the_requirements(tmp_path):
    status = seek(tmp_path, maximize="y", require="mass < -50", budget=16, batch=4)
    assert not status.answer.best.requirements_met
    assert status.answer.best.measured[0].row == POOL["mass"].idxmin()
    assert "No row measured so far meets mass < -50. The nearest is row" in describe(status)


def test_two_objectives_give_the_pareto_front(tmp_path):
    best = seek(tmp_path, maximize="y", minimize="mass", budget=48, batch=8).answer.best
    by_mass = POOL.sort_values("mass")["y"]
    front, shown = set(by_mass.index[by_mass == by_mass.cummax()]), {r.row for r in best.measured}
    assert len(front & shown) >= 0.8 * len(shown) > 20
    assert np.ptp(POOL["mass"][list(shown)]) > 0.8 * np.ptp(POOL["mass"][list(front)])


def test_a_lucky_measurement_does_not_win(tmp_path):
    x = np.linspace(-1, 1, 120)
    y = -4 * x**2 + 0.4 * np.random.default_rng(0).standard_normal(120)
    y[30] = y.max() + 0.05
    frame = pd.DataFrame({"x": x, "y": np.where(np.arange(120) % 10 == 9, np.nan, y)})
    pool = save(frame, tmp_path / "pool.csv")
    status = run_study(tmp_path / "study", pool=pool, maximize="y", budget=4, family="linear")
    assert abs(status.answer.best.measured[0].inputs["x"]) < 0.15
    assert "Row 30 measured" in describe(status)


def test_a_simulator_confirms_the_predicted_best_row(tmp_path):
    inputs = tmp_path / "inputs.toml"
    inputs.write_text("".join(f'{n} = {{distribution="uniform", low=-1, high=1}}\n' for n in "ab"))
    code = "import sys; a, b = map(float, sys.argv[1:]); print((a - 0.3)**2 + (b + 0.2)**2)"
    command = f'{sys.executable} -S -c "{code}" {{a}} {{b}}'
    options = {"minimize": "loss", "budget": 20, "size": 2000, "family": "linear"}
    best = run_study(tmp_path / "study", inputs=inputs, command=command, **options).answer.best
    assert len(Study(tmp_path / "study").rounds()[-1].rows) == 1
    assert best.measured[0].measured["loss"] < 0.003
    assert best.measured[0].measured["loss"] <= best.promising[0].estimates["loss"].value


def test_a_region_that_fails_is_left_alone():
    X, calls = POOL[["a", "b", "kind"]], []
    y = truth(X).where(X["a"] < 0.8).to_numpy()

    def oracle(rows):
        calls.extend(rows)
        return y[rows]

    with pytest.warns(UserWarning):
        labelwise.learn(X, oracle, maximize="y", budget=40, batch=8, family="linear")
    assert len(set(calls)) == len(calls) < 65
    assert np.nanmax(y[calls]) >= np.nanquantile(y, 0.99)


def test_costs_are_kept_to_and_cheap_rows_preferred(tmp_path):
    frame = POOL.assign(price=np.where(np.arange(len(POOL)) % 2, 10.0, 1.0))
    status = seek(tmp_path, frame, maximize="y", cost="price", budget=70)
    prices = frame["price"][asked(tmp_path)]
    assert 60 < prices.sum() <= 70 and (prices == 1).mean() > 0.7
    assert status.answer.best.measured[0].measured["y"] >= POOL["y"].quantile(0.995)


def test_a_lab_gets_an_answer_while_rows_are_pending(tmp_path):
    study, pool = tmp_path / "study", save(POOL[["a", "b", "kind"]], tmp_path / "pool.csv")
    run_study(study, pool=pool, maximize="y", budget=24, batch=12, family="linear")
    with pytest.raises(InputError, match="no answer yet"):
        show_best(study, as_json=True)
    sheet = pd.read_csv(Study(study).sheet_path)
    sheet.assign(y=truth(sheet).where(sheet.index < 9)).to_csv(Study(study).sheet_path, index=False)
    status = run_study(study)
    assert (status.state, len(asked(tmp_path))) == ("waiting", 12)
    assert status.answer.best.measured[0].measured["y"] == pytest.approx(truth(sheet)[:9].max())


def test_a_study_changes_its_goal_and_keeps_its_labels(tmp_path):
    seek(tmp_path, target="y", budget=16)
    with pytest.raises(InputError, match="has no question"):
        show_best(tmp_path / "study", as_json=False)
    first = asked(tmp_path)
    status = run_study(tmp_path / "study", minimize="y")
    assert asked(tmp_path) == first
    assert status.answer.best.measured[0].row == POOL["y"][first].idxmin()
    status = run_study(tmp_path / "study", maximize="y", budget=28, batch=6)
    assert asked(tmp_path)[:16] == first and len(set(asked(tmp_path))) == 28
    assert status.answer.best.measured[0].row == POOL["y"].idxmax()
    assert run_study(tmp_path / "study", find="y > 3").answer.best is None
    run_study(tmp_path / "study", find="")
    assert read_answer(tmp_path / "study") is None
