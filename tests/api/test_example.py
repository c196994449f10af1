import re
import shutil

import numpy as np
import pandas as pd
from support import ROOT, run_script

import labelwise

EXAMPLES = ROOT / "examples"


def test_the_commands_of_the_flights_example(tmp_path, prefect_server):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    readme = (EXAMPLES / "flights" / "README.md").read_text(encoding="utf-8")
    run_script("".join(re.findall(r"```sh\n(.*?)```", readme, re.S)), tmp_path)
    model = labelwise.load(tmp_path / "flights-study")
    assert len(model.rows) == 200
    rest = pd.read_csv(tmp_path / "predicted.csv").drop(index=model.rows)
    rmse = np.sqrt(np.mean((rest["air_time_pred"] - rest["air_time"]) ** 2))
    line = np.polynomial.Polynomial.fit(rest["distance"], rest["air_time"], 1)
    assert rmse < np.std(line(rest["distance"]) - rest["air_time"])
    assert 0.7 < model.error.rmse / rmse < 1.4
    assert "Left out" not in (tmp_path / "flights-study" / "report.html").read_text("utf-8")
    assert np.load(tmp_path / "network.npz")["target"] == "air_time"
