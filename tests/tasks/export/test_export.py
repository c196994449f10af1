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
from support import ROOT, command_line, make_pool, run_study, save

import labelwise
from labelwise.numerics.features.encoding import Operation
from labelwise.numerics.models.network import Activation, Network
from labelwise.storage.study.folder import Study
from labelwise.tasks.export.network import export_network
from labelwise.tasks.model.stored_model import load_model, save_model

DOC = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
NUMPY_CODE, ONNX_CODE, _ = re.findall(r"```python\n(.*?)```", DOC, re.DOTALL)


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


def by_the_docs(study, frame, suffix, target="y"):
    export_network(study, Path(f"network.{suffix}"), target=target)
    table = frame
    if suffix == "onnx":
        onnx.checker.check_model("network.onnx", full_check=True)
        table = {name: frame[name].to_numpy() for name in frame}
        table["kind"] = frame["kind"].fillna("").to_numpy(dtype=object)
        table["when"] = ((frame["when"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    scope = {"table": table}
    exec(NUMPY_CODE if suffix == "npz" else ONNX_CODE, scope)
    assert scope["predictions"].dtype == np.float64
    return scope["predictions"]


@pytest.mark.parametrize("clip", [0.0, 5.0])
@pytest.mark.parametrize("activation", get_args(Activation))
def test_both_formats_give_the_networks_own_values(study, activation, clip):
    stored, rng = load_model(study.model_path), np.random.default_rng(0)
    assert set(stored.encoding.operation) == set(Operation)
    W, (b, a) = rng.normal(size=(stored.encoding.width, 7)) / 3, rng.normal(size=(2, 7))
    network = Network(W, b, a, 0.3, activation, 3, clip)
    save_model(study.model_path, replace(stored, networks=[network, network]))
    frame = make_rows(200, 1)
    frame.loc[:3, "kind"] = "never seen"
    frame.loc[4:6, "a"] = [np.nan, 40, -40]
    expected = labelwise.load(study.path)["y"].network.predict(frame)
    for suffix in ("npz", "onnx"):
        np.testing.assert_allclose(by_the_docs(study, frame, suffix), expected, 1e-8, 1e-8)


@pytest.mark.parametrize("target", ["y", "z"])
def test_an_export_is_within_its_residual_of_predict(study, target):
    model, frame = labelwise.load(study.path)[target], make_rows(2000, 2)
    for suffix in ("npz", "onnx"):
        gaps = by_the_docs(study, frame, suffix, target) - model.predict(frame)
        assert np.sqrt(np.mean(gaps**2)) < 1.5 * model.network.residual
    assert np.load("network.npz")["residual"] == model.network.residual


def test_the_docs_name_every_entry(study):
    done = command_line("export", study.path, "--out", "new/NET.NPZ", "--target", "z")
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
        ("study/pool/sample.npz", "y", "overwrite a part of the study"),
    ],
)
def test_refusals(study, out, target, message):
    with pytest.raises(labelwise.InputError, match=message):
        export_network(study, Path(out), target=target)


def test_a_missing_extra_or_model_is_named(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "labelwise.tasks.export.onnx_graph", raising=False)
    with pytest.raises(labelwise.InputError, match="`onnx` extra"):
        export_network(study, Path("net.onnx"), target="y")
    assert not Path("net.onnx").exists()
    study.model_path.unlink()
    with pytest.raises(labelwise.InputError, match="no model yet"):
        export_network(study, Path("net.npz"), target="y")
