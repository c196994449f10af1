"""A seed gives the rows and predictions that it gave in bb5dec2."""

import json
from pathlib import Path

import numpy as np
import pytest
from seeded_studies import STUDIES, results

RECORD = json.loads(Path(__file__).with_name("seeded_results.json").read_text())


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.slow
def test_a_seeded_study_gives_its_recorded_results(name):
    found = results(name)
    assert found["rows"] == RECORD[name]["rows"]
    np.testing.assert_allclose(found["predictions"], RECORD[name]["predictions"], atol=1e-6)
