"""examples/circuit with the real ngspice, against the filter's transfer function."""

import shutil

import numpy as np
import pytest
from support import ROOT, run_study

import labelwise
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import read_options

CIRCUIT = ROOT / "examples" / "circuit"


def true_peak(parts):
    """In dB above the response at 10 Hz, on the netlist's grid of frequencies."""
    R1, R2, Rf, Rg, C1, C2, bandwidth = parts.to_numpy().T
    hertz = np.logspace(1, 4, 1201)[:, None]
    s = 2j * np.pi * hertz
    gain = 1 / (1e-5 + 1j * hertz / bandwidth + Rg / (Rf + Rg))
    poles = 1 + s * (C2 * (R1 + R2) + R1 * C1 * (1 - gain)) + s**2 * R1 * R2 * C1 * C2
    response = 20 * np.log10(np.abs(gain / poles))
    return response.max(axis=0) - response[0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")
def test_the_share_of_filters_that_miss_their_specification(tmp_path):
    options = read_options(CIRCUIT / "study.toml")
    small = {"size": 1000, "budget": 24, "rounds": 2, "read": options["read"][:1], "width": 2}
    run_study(tmp_path / "study", **options | small)
    peaks = true_peak(labelwise.generate(CIRCUIT / "inputs.toml", size=1000))
    labels = Study(tmp_path / "study").ledger.read().values
    assert len(labels) == 24
    assert [each["peak"] for each in labels.values()] == pytest.approx(
        peaks[list(labels)], abs=1e-3
    )
    share = labelwise.load(tmp_path / "study").share("peak > 1.8")
    assert share.value == pytest.approx(np.mean(peaks > 1.8), abs=0.01)
