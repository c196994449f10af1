"""Studies stored by each released format open, predict the same and go on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import run_study

import labelwise


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("name", ["polynomial", "auto", "network"])
def test_a_stored_study_opens_whole(tmp_path, version, name):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"{version}.zip", tmp_path)
    rows, expected = pd.read_csv(tmp_path / "pool.csv")[:20], pd.read_csv(tmp_path / "expected.csv")
    model = labelwise.load(tmp_path / name)
    np.testing.assert_allclose(model.predict(rows), expected[name], atol=1e-4)
    np.testing.assert_allclose(model.interval(rows)[0], expected[f"{name} low"], atol=1e-4)
    np.testing.assert_allclose(model.network.predict(rows), expected[f"{name} network"], atol=1e-4)
    assert run_study(tmp_path / name, budget=44).labels.have == 44
    assert set(model.rows) < set(labelwise.load(tmp_path / name).rows)
