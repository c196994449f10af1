"""Studies stored by each released format open, predict the same and go on."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import run_study, save

import labelwise
from labelwise.storage.records import DamagedError
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import status_of


@pytest.mark.parametrize(
    ("version", "name"),
    [*product([1, 2], ["polynomial", "auto", "network"]), (2, "limit"), (2, "best")],
)
@pytest.mark.slow
def test_a_stored_study_opens_whole(tmp_path, version, name):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"{version}.zip", tmp_path)
    rows, expected = pd.read_csv(tmp_path / "pool.csv")[:20], pd.read_csv(tmp_path / "expected.csv")
    model = labelwise.load(tmp_path / name)
    np.testing.assert_allclose(model.predict(rows), expected[name], atol=1e-4)
    np.testing.assert_allclose(model.interval(rows)[0], expected[f"{name} low"], atol=1e-4)
    np.testing.assert_allclose(model.network.predict(rows), expected[f"{name} network"], atol=1e-4)
    assert run_study(tmp_path / name, budget=44).labels.have == 44
    assert set(model.rows) < set(labelwise.load(tmp_path / name).rows)


def test_format_2_keeps_chances_trees_wide_kernels_classes_and_curves(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "formats" / "2.zip", tmp_path)
    rows, wide, kinds, expected = (
        pd.read_csv(tmp_path / f"{name}.csv")[:20] for name in ("pool", "wide", "kinds", "expected")
    )
    model = labelwise.load(tmp_path / "kinds")
    assert "boosted trees" in str(model["step"])
    for name, found in {
        "limit chance": labelwise.load(tmp_path / "limit").probability(rows, "y > 1"),
        "wide": labelwise.load(tmp_path / "wide").predict(wide),
        "step": model["step"].predict(kinds),
        "side": model["side"].predict_proba(kinds)[:, 1],
        "wave": model["wave"].predict(kinds)[:, 7],
    }.items():
        np.testing.assert_allclose(found, expected[name], atol=1e-3, err_msg=name)


@pytest.fixture
def lab(tmp_path):
    """Format 1, waiting on its second sheet, with known labels, a skip and two corrections."""
    shutil.unpack_archive(Path(__file__).parent / "formats" / "1-lab.zip", tmp_path)
    return Study(tmp_path / "lab")


@pytest.mark.slow
def test_a_format_1_lab_study_goes_on_in_format_2(lab):
    old, sheet = lab.ledger.path.read_bytes(), lab.sheet_path.read_bytes()
    before = status_of(lab)
    assert (before.labels.have, before.labels.known, before.model_is_stale) == (19, 6, False)
    assert run_study(lab.path).labels == before.labels
    assert lab.ledger.path.read_bytes() == old, "the old sheet and known file undo no correction"
    assert lab.sheet_path.read_bytes() == sheet
    filled = pd.read_csv(lab.sheet_path, dtype=str).fillna({"y": "<-1"})
    filled.loc[0, "y"] = "2.25"
    save(filled, lab.sheet_path)
    status, labels = run_study(lab.path), lab.ledger.read()
    assert (status.state, status.labels.have, status.labels.known) == ("done", 30, 6)
    assert (labels.values[1], labels.values[int(filled["row_id"][0])]) == ({"y": 0.75}, {"y": 2.25})
    added = lab.ledger.path.read_bytes().removeprefix(old).splitlines()
    assert [json.loads(line)["format"] for line in added] == [2] * 12
    assert json.loads(lab.manifest_path.read_text())["format"] == 2


def test_a_format_1_ledger_that_was_shortened_is_noticed(lab):
    lab.ledger.path.write_bytes(b"".join(lab.ledger.path.read_bytes().splitlines(True)[:10]))
    with pytest.raises(DamagedError, match="labels have been lost"):
        run_study(lab.path)
