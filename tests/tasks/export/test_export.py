import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import pandas as pd
import pytest
from support import ROOT, make_pool, run_study, save
from typer.testing import CliRunner

import labelwise
from labelwise.cli import app
from labelwise.numerics.features.encoding import Operation
from labelwise.numerics.models.network import Activation, Network
from labelwise.numerics.recovery import recover
from labelwise.numerics.recovery.recover import Recovery
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Family
from labelwise.tasks.export.files import export
from labelwise.tasks.model import recovery
from labelwise.tasks.model.stored_model import load_model, save_model
from labelwise.tasks.progress.statements import describe_model

DOC = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
_, NUMPY_CODE, ONNX_CODE, _ = re.findall(r"```python\n(.*?)```", DOC, re.DOTALL)


def make_rows(rows, seed):
    """Every kind of column, each with gaps. Two names are ones that the graph would use itself."""
    rng, frame = np.random.default_rng(seed), make_pool(rows, seed)
    hours = rng.integers(0, 2 * 365 * 24, rows)
    frame["when"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(hours, unit="h")
    frame["z"] = frame["y"] + np.sin(2 * np.pi * hours / (365 * 24))
    frame["y_pred"] = 7.0
    frame["kind"] = frame["kind"].replace("blue", "青 $x")
    for name in ("b", "kind", "when"):
        frame[name] = frame[name].mask(rng.random(rows) < 0.05)
    return frame.rename(columns={"b": "Unsqueeze_0"})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    pool = save(make_rows(800, 0), folder / "pool.csv")
    options = {"target": ["y", "z"], "budget": 150, "family": "linear", "width": 6}
    run_study(folder / "study", pool=pool, labels=pool, **options)
    return folder / "study"


@pytest.fixture
def study(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Study(shutil.copytree(original, tmp_path / "study"))


def by_the_docs(source, frame, suffix, target="y", what="network"):
    out = "model.onnx" if suffix == "onnx" else "network.npz"
    labelwise.export(source, out, what=what, target=target)
    table = frame
    if suffix == "onnx":
        onnx.checker.check_model(out, full_check=True)
        table = {name: frame[name].to_numpy() for name in frame}
        table["kind"] = frame["kind"].fillna("").to_numpy(dtype=object)
        table["when"] = ((frame["when"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    scope = {"table": table}
    exec(NUMPY_CODE if suffix == "npz" else ONNX_CODE, scope)
    predictions = scope["predictions"]
    if suffix == "onnx":
        predictions = np.column_stack(predictions).squeeze()
    assert predictions.dtype == np.float64
    return predictions


def odd_rows():
    frame = make_rows(200, 1)
    frame.loc[:3, "kind"] = "never seen"
    frame.loc[4:6, "a"] = [np.nan, 40, -40]
    return frame


@pytest.mark.parametrize("clip", [0.0, 5.0])
@pytest.mark.parametrize("activation", get_args(Activation))
@pytest.mark.slow
def test_both_formats_give_the_networks_own_values(study, activation, clip):
    stored, rng = load_model(study.model_path), np.random.default_rng(0)
    assert set(stored.encoding.operation) == set(Operation)
    W, (b, a) = rng.normal(size=(stored.encoding.width, 7)) / 3, rng.normal(size=(2, 7))
    network = Network(W, b, a, 0.3, activation, 3, clip)
    save_model(study.model_path, replace(stored, networks=[network, network]))
    frame = odd_rows()
    expected = labelwise.load(study.path)["y"].network.predict(frame)
    for suffix in ("npz", "onnx"):
        np.testing.assert_allclose(by_the_docs(study.path, frame, suffix), expected, 1e-8, 1e-8)


def test_model_network_shows_every_part_of_its_formula(study):
    stored, frame = load_model(study.model_path), odd_rows()
    clipped = replace(stored.networks[0], activation="polynomial", degree=3, clip=2.0)
    save_model(study.model_path, replace(stored, networks=[clipped, clipped]))
    net = labelwise.load(study.path)["y"].network
    h = net.clip * np.tanh(net.encode(frame) / net.clip) @ net.W + net.b
    by_hand = (1 + h / net.degree) ** net.degree @ net.a / np.sqrt(len(net.a)) + net.c
    np.testing.assert_allclose(by_hand, net.predict(frame))


@pytest.mark.parametrize("target", ["y", "z"])
def test_an_export_is_within_its_residual_of_predict(study, target):
    model, frame = labelwise.load(study.path)[target], make_rows(2000, 2)
    for suffix in ("npz", "onnx"):
        gaps = by_the_docs(study.path, frame, suffix, target) - model.predict(frame)
        assert np.sqrt(np.mean(gaps**2)) < 1.5 * model.network.residual
    assert np.load("network.npz")["residual"] == model.network.residual


@pytest.fixture
def no_recovery(monkeypatch):
    """For tests of the fitted model, to which the recovered network is only a cost."""

    def recover_network(teacher, inputs, **options):
        W = np.zeros((inputs.shape[1], 1))
        return Recovery(Network(W, np.zeros(1), np.zeros(1), 0.0, "swish"), 1.0, 1.0)

    monkeypatch.setattr(recovery, "recover_network", recover_network)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"family": family} for family in get_args(Family)),
        {"degree": 3, "budget": 300, "ignore": "when"},
        {"family": "network", "sampler": "bss", "width": 2, "rounds": 2},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*y_pred")
def test_the_exported_model_gives_the_values_of_predict(
    options, tmp_path, monkeypatch, no_recovery
):
    monkeypatch.chdir(tmp_path)
    pool, frame = make_rows(400, 0), odd_rows()
    if options.get("degree"):
        pool["kind"] = pool["kind"].fillna("red")  # a blank is then a level that it never had
    options = {"budget": 40, "rounds": 1, **options}
    model = labelwise.learn(pool.drop(columns=["y", "z"]), pool["y"].to_numpy().take, **options)
    exported = by_the_docs(model, frame, "onnx", None, "model")
    np.testing.assert_allclose(exported, model.predict(frame), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(y_pred|Suspect|--bounds)")
@pytest.mark.parametrize(
    "options", [{"family": "kernel"}, {"family": "network", "sampler": "bss", "rounds": 2}]
)
def test_exports_respect_bounds_logarithms_and_stray_inputs(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recover, "_FEWEST_ROWS", 0)
    pool, frame = make_rows(400, 0), odd_rows()
    y = 100 * np.exp(pool["a"].to_numpy())
    pool.loc[0, "a"] = frame.loc[9, "a"] = 999999
    options = {"budget": 40, "rounds": 1, "log": "y", "bounds": "y=50..300", "width": 2, **options}
    model = labelwise.learn(pool.drop(columns=["y", "z"]), y.take, **options)
    network, expected = model.network, model.network.predict(frame)
    assert (
        (network.log, network.bounds) == (True, (expected.min(), expected.max())) == (1, (50, 300))
    )
    for suffix in ("npz", "onnx"):
        np.testing.assert_allclose(by_the_docs(model, frame, suffix, None), expected, 1e-8)
    exported = by_the_docs(model, frame, "onnx", None, "model")
    np.testing.assert_allclose(exported, model.predict(frame), 1e-4)
    assert np.load("network.npz")["format"] == 2 and np.isfinite(np.load("network.npz")["high"][0])
    if "sampler" in options:
        assert "the error of its logarithm" in model.certificate.statement


def test_the_exported_model_holds_every_target_unless_one_is_chosen(study):
    expected = labelwise.load(study.path).predict(odd_rows())
    for target, columns in [(None, expected), ("z", expected[:, 1])]:
        exported = by_the_docs(study.path, odd_rows(), "onnx", target, "model")
        np.testing.assert_allclose(exported, columns, atol=1e-9)
    assert [output.name for output in onnx.load("model.onnx").graph.output] == ["z_pred"]


def test_a_model_that_calls_a_users_function_is_refused(tmp_path, no_recovery):
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = labelwise.learn(X, X[:, 0].take, budget=10, basis=lambda rows: np.sin(rows))
    with pytest.raises(labelwise.InputError, match=r"ONNX cannot hold.*--what network"):
        labelwise.export(model, tmp_path / "model.onnx", what="model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("what", "message"),
    [("model", r"ends in \.onnx, or give --what network"), ("modle", "Did you mean 'model'")],
)
def test_a_kind_of_export_that_does_not_suit_is_named(study, what, message):
    with pytest.raises(labelwise.InputError, match=message):
        labelwise.export(study.path, "model.npz", what=what)


def test_the_summary_says_what_the_network_loses(study):
    target = load_model(study.model_path).outcome.targets[0]
    error = target.error.model_copy(update={"rmse": 4.0})
    far, near = (
        target.model_copy(update={"error": error, "recovery_residual": gap}) for gap in (3, 0.3)
    )
    assert "likely about 5, and could be 7, against the model's 4" in describe_model(far)
    assert "could be" not in describe_model(near)


def test_the_docs_name_every_entry(study):
    arguments = ["export", str(study.path), "--out", "new/NET.NPZ", "--target", "z"]
    done = CliRunner().invoke(app, arguments)
    assert done.exit_code == 0, done.output
    assert "recovered network for z" in done.stdout
    assert re.search(r"differs from the fitted model by [\d.e-]+ RMS", done.stdout)
    entries = dict(np.load("new/NET.NPZ", allow_pickle=False))
    table = DOC[DOC.index("| Entry") : DOC.index("## ONNX")]
    described = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"\w+", described)) == set(entries)
    assert entries["format"] == 1


@pytest.mark.parametrize(
    ("out", "target", "message"),
    [
        ("net.npz", None, "Choose it with --target"),
        ("net.npz", "Y ", "Did you mean 'y'"),
        ("net.pkl", "y", "ends in .npz or .onnx"),
        ("study/model.npz", "y", "overwrite a part of the study"),
        ("study/pool/sample.npz", "y", "which is a part of the study"),
    ],
)
def test_refusals(study, out, target, message):
    with pytest.raises(labelwise.InputError, match=message):
        export(study, Path(out), target=target)


def test_a_missing_extra_or_model_is_named(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "labelwise.tasks.export.onnx_file", raising=False)
    with pytest.raises(labelwise.InputError, match="`onnx` extra"):
        export(study, Path("net.onnx"), target="y")
    assert not Path("net.onnx").exists()
    study.model_path.unlink()
    with pytest.raises(labelwise.InputError, match="no model yet"):
        export(study, Path("net.npz"), target="y")
