"""Labels that come back on sheets, over days."""

import numpy as np
import pandas as pd
import pytest
from support import make_pool, run_study, save
from typer.testing import CliRunner

import labelwise
from labelwise import InputError
from labelwise.cli import app, intake
from labelwise.storage.study.folder import Study

pytestmark = pytest.mark.slow

POOL = make_pool().assign(key=[f"{n:05d}" for n in range(600)], note="=SUM(A1)")
ANSWERS = dict(zip(POOL["key"], POOL["y"], strict=True))


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "refresh_report", lambda *_: None)
    save(POOL.drop(columns="y"), tmp_path / "pool.csv")
    options = {"id": "key", "target": "y", "budget": 30, "degree": 2, "width": 1}
    run_study(tmp_path / "study", pool="pool.csv", **options)
    return Study(tmp_path / "study")


def label(study, *arguments):
    words = ["label", str(study.path), *map(str, arguments)]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def sheet_of(study):
    return pd.read_csv(study.sheet_path, dtype=str, keep_default_na=False)


def filled(study):
    sheet = sheet_of(study)
    return sheet.assign(y=sheet["row_id"].map(ANSWERS).astype(str))


def values_of(study):
    return {f"{row:05d}": values["y"] for row, values in study.ledger.read().values.items()}


def test_the_sheet_holds_the_rows_as_written_and_no_formula(study):
    sheet = sheet_of(study)
    written = pd.read_csv(study.path.parent / "pool.csv", dtype=str).set_index("key")
    assert list(sheet) == ["row_id", "a", "b", "kind", "key", "note", "y"]
    assert sheet["a"].tolist() == written["a"][sheet["row_id"]].tolist()
    assert (set(sheet["y"]), set(sheet["note"])) == ({""}, {"'=SUM(A1)"})
    assert study.last_run().state == "waiting"


def test_labels_come_back_in_parts_reordered_and_resaved(study, tmp_path):
    sheet = filled(study)
    first = sheet[["y", "row_id"]][:10][::-1].astype({"row_id": int, "y": float})
    first.to_excel(tmp_path / "monday.xlsx", index=False)
    assert "10 new labels" in label(study, tmp_path / "monday.xlsx")
    assert run_study(study.path).labels.pending == len(sheet_of(study)) == 20
    rest = filled(study).assign(y=lambda frame: frame["y"].where(frame.index < 15, ""))
    rest.loc[:2, "y"] = ["0", "−3,5", "1e-9"]
    rest.to_csv(study.sheet_path, sep=";", index=False, encoding="utf-16")
    in_use = study.sheet_path.read_bytes()
    status = run_study(study.path)
    assert (status.state, status.labels.have, status.labels.pending) == ("waiting", 25, 5)
    assert study.sheet_path.read_bytes() == in_use
    assert [values_of(study)[key] for key in rest["row_id"][:3]] == [0, -3.5, 1e-9]
    assert all(values_of(study)[key] == ANSWERS[key] for key in sheet["row_id"][:10])


def test_a_sheet_with_problems_is_reported_by_line_and_never_overwritten(study):
    sheet = filled(study)
    sheet.loc[3, "y"], sheet.loc[6, "row_id"] = "about 4", "99999"
    before = save(sheet, study.sheet_path).read_bytes()
    with pytest.raises(InputError, match=r"(?s)line 5.*about 4.*line 8.*99999"):
        run_study(study.path, budget=50)
    assert study.sheet_path.read_bytes() == before
    assert len(values_of(study)) == 28


def test_an_unlabelable_row_is_replaced_and_the_old_sheet_is_kept(study):
    sheet = filled(study)
    sheet.loc[0, "y"] = "skip"
    save(sheet, study.sheet_path)
    assert run_study(study.path).labels.failed == len(sheet_of(study)) == 1
    assert sheet_of(study)["row_id"][0] not in set(sheet["row_id"])
    assert "skip" in (study.path / "sheets" / "to-label-1.csv").read_text()
    save(filled(study), study.sheet_path)
    status = run_study(study.path)
    assert (status.state, status.labels.have) == ("done", 30)


def test_a_conflict_is_refused_and_a_correction_refits(study, tmp_path):
    sheet = save(filled(study), study.sheet_path)
    run_study(study.path)
    before, key = labelwise.load(study.path).predict(POOL), sheet_of(study)["row_id"][0]
    other = save(pd.DataFrame({"row_id": [key], "y": [50.0]}), tmp_path / "again.csv")
    with pytest.raises(InputError, match="line 2: y is 50, in conflict"):
        label(study, other)
    label(study, other, "--correct")
    assert np.abs(labelwise.load(study.path).predict(POOL) - before).max() > 1
    run_study(study.path)
    assert values_of(study)[key] == 50, "the unedited sheet must not undo the correction"
    save(filled(study).assign(y=lambda frame: frame["y"].where(frame.index > 0, "7")), sheet)
    run_study(study.path)
    history = [entry.values["y"] for entry in study.ledger.read().entries if entry.row_id == key]
    assert history == [ANSWERS[key], 50, 7]


def test_a_lower_budget_finishes_with_the_labels_in_hand(study):
    save(filled(study)[:20], study.sheet_path)
    status = run_study(study.path, budget=20)
    assert (status.state, status.labels.have, status.labels.pending) == ("done", 20, 0)


def test_a_top_up_while_waiting_joins_the_same_sheet(study):
    before = set(sheet_of(study)["row_id"])
    assert run_study(study.path, budget=45).labels.pending == len(sheet_of(study)) == 45
    assert before < set(sheet_of(study)["row_id"])


def test_new_settings_redraw_a_sheet_that_no_one_has_answered(study):
    before = set(sheet_of(study)["row_id"])
    status = run_study(study.path, seed=1)
    assert (status.rounds, status.labels.pending) == (1, 30)
    assert set(sheet_of(study)["row_id"]) != before


def test_rounds_through_sheets_give_the_model_that_an_oracle_gives(tmp_path):
    pool = POOL[["a", "b", "kind"]]
    save(pool, tmp_path / "pool.csv")
    study, options = Study(tmp_path / "study"), {"budget": 48, "rounds": 3, "width": 1}
    status = run_study(study.path, pool="pool.csv", target="y", **options)
    while status.state == "waiting":
        sheet = pd.read_csv(study.sheet_path)
        save(sheet.assign(y=POOL["y"][sheet["row_id"]].to_numpy())[::-1], study.sheet_path)
        status = run_study(study.path)
    learned = labelwise.learn(pool, lambda rows: POOL["y"][rows], **options)
    assert status.rounds == 3
    np.testing.assert_array_equal(labelwise.load(study.path).predict(pool), learned.predict(pool))
