"""A program written against bb5dec2 that uses every public name. Add to it; never change it."""

import inspect
import json
from importlib import import_module

import numpy as np
import pytest
from support import command_line, make_pool
from typer.main import get_command

import labelwise
from labelwise.cli import app

READING = "decimal separator header no-header sheet date-order encoding missing"
COLUMNS = "target features ignore categorical numeric id budget family degree sampler rounds seed"
RUN = f"""{READING} {COLUMNS} pool inputs size cost epsilon target-error allowance labels oracle
    command known parallel timeout retries basis activation width strict no-strict workers
    scheduler store config"""
FLAGS = {
    "demo": "out",
    "plan": f"{RUN} json",
    "run": RUN,
    "label": f"{READING} correct",
    "status": "json",
    "predict": f"{READING} out network workers scheduler",
    "report": "",
    "export": "out target",
    "backtest": f"{READING} {COLUMNS} seeds out json config",
    "serve": "every cron port",
}


@pytest.mark.parametrize("command", FLAGS)
def test_every_released_flag_is_still_taken(command):
    parameters = get_command(app).commands[command].params
    flags = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    assert {f"--{name}" for name in FLAGS[command].split()} <= flags


@pytest.mark.slow
def test_the_entry_points_that_studies_and_deployments_name_are_in_place():
    assert callable(import_module("labelwise.cli").main)
    assert import_module("labelwise._borehole").flow(*[2.0, 9, 9, 9, 9, 1, 9, 9]) > 0
    study, scoring = (import_module(f"labelwise.flows.{name}") for name in ("study", "scoring"))
    assert (study.study_flow.name, scoring.scoring_flow.name) == (
        "labelwise-study",
        "labelwise-scoring",
    )
    assert list(inspect.signature(study.study_flow.fn).parameters) == ["study"]
    assert list(inspect.signature(scoring.scoring_flow.fn).parameters) == [
        *("study", "pool", "target", "family", "degree", "scheduler", "store", "options")
    ]


@pytest.mark.slow
def test_the_python_interface(tmp_path):
    frame = make_pool(400)
    X, y = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy()
    method = {"family": "polynomial", "degree": 2, "sampler": "bss", "seed": 1}

    picked = labelwise.select(X, budget=60, epsilon=None, **method)
    assert isinstance(picked, labelwise.Selection)
    assert picked.rows.shape == picked.weights.shape == (60,)
    fields = """sampler dimension labels spectrum barriers draws gamma sum_beta max_beta_k
        definition_c4 bound worst_case_bound statement"""
    assert all(hasattr(picked.certificate, name) for name in fields.split())

    both = np.column_stack([y, -y])
    study = tmp_path / "study"
    labelwise.learn(X, lambda rows: both[rows], budget=60, target=["u", "v"], study=study, **method)
    model = labelwise.load(study)
    assert isinstance(model, labelwise.Model)
    assert (model.targets, model.rows.tolist()) == (["u", "v"], picked.rows.tolist())
    assert model.certificate.bound == pytest.approx(picked.certificate.bound)
    low, high = model.interval(X)
    assert (low < model.predict(X)).all() and (model.predict(X) < high).all()
    assert model.extrapolated(np.array([[0.0, 0.0], [90.0, 0.0]])).tolist() == [False, True]

    error, network = model["u"].error, model["u"].network
    assert error.low <= error.rmse <= error.high < error.spread and error.reason == ""
    assert error.curve[-1] == (60, error.rmse)
    assert error.at_twice_the_labels is None or error.at_twice_the_labels > 0
    assert network.W.shape == (2, len(network.a)) and network.b.shape == network.a.shape
    assert network.activation == "swish" and np.isfinite([network.c, network.residual]).all()
    assert np.std(network.predict(X) - model["u"].predict(X)) < error.rmse

    regressor = labelwise.LabelwiseRegressor(family="polynomial", degree=2, seed=0)
    regressor.fit(X[picked.rows], y[picked.rows], sample_weight=picked.weights)
    np.testing.assert_allclose(regressor.predict(X), model["u"].predict(X), atol=1e-6)

    with pytest.raises(labelwise.InputError) as refusal:
        model["w"]
    assert isinstance(refusal.value, labelwise.LabelwiseError)
    assert isinstance(refusal.value, ValueError)

    status = json.loads(command_line("status", study, "--json").stdout)
    keys = """study state error pool_rows features growth labels cost_column target_error rounds
        model model_is_stale"""
    assert set(keys.split()) <= status.keys()
    assert {"budget", "have", "pending", "failed", "known", "spent"} <= status["labels"].keys()
    assert {"targets", "certificate", "guarantee", "basis", "warnings"} <= status["model"].keys()
