"""The commands of docs/lab.md as they stand, with the spreadsheet work that it describes."""

import re
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import ROOT, run_script

GUIDE = (ROOT / "docs" / "lab.md").read_text()


def measured(rows):
    return (rows["temperature"] * np.log1p(rows["hours"])).round(1)


@pytest.mark.slow
def test_the_lab_guides_commands_run(tmp_path, prefect_server):
    start, go_on, other_files, repeat, correct, export = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)
    sheet, run = tmp_path / "lab-study" / "to-label.xlsx", partial(run_script, cwd=tmp_path)

    n = pd.Series(range(900))
    pool = pd.DataFrame(
        {"sample": n.map("{:05d}".format), "temperature": 20 + 2 * (n % 30), "hours": 1 + n // 30}
    )
    pool.to_csv(tmp_path / "candidates.csv", index=False)
    assert "24 blank rows of lab-study/to-label.xlsx" in run(start)

    book = openpyxl.load_workbook(sheet)
    header, *lines = book.active.iter_rows()
    assert f"| {' | '.join(cell.value for cell in header)} |" in GUIDE
    lines[2][1].value += 5
    for _, heat, hours, label in lines:
        label.value = float(measured({"temperature": heat.value, "hours": hours.value}))
    lines[1][3].value, lines[3][3].value = f"<{lines[1][3].value + 5:.0f}", "skip"
    book.active.append([*(cell.value for cell in lines[0][:3]), lines[0][3].value + 1.6])
    book.save(sheet)
    said = run(go_on)
    assert all(words in said for words in ("have replicates", "are bounds", "edited temperature"))

    asked = pd.read_excel(sheet, dtype={"row_id": str}, engine="openpyxl")
    asked["yield"] = measured(asked)
    asked[:10].to_csv(tmp_path / "monday.csv", index=False)
    asked[10:].to_excel(tmp_path / "tuesday.xlsx", index=False)
    run(other_files)
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert np.median(np.abs(predictions["yield_pred"] / measured(predictions) - 1)) < 0.03

    for name, shift in {"repeats.csv": 1, "remeasured.csv": 2}.items():
        asked[shift : shift + 1].assign(**{"yield": 50 + shift}).to_csv(
            tmp_path / name, index=False
        )
    run(repeat + correct.replace("00449", asked["row_id"][0]) + export)
    labels = pd.read_csv(tmp_path / "labels.csv", dtype=str).groupby("row_id")["yield"].agg(list)
    assert [labels.get(name) for name in asked["row_id"][:3]] == [
        None,
        [str(asked["yield"][1]), "51.0"],
        ["52.0"],
    ]
