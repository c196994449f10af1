"""A label stays with the row, and the inputs, that it was measured for."""

import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from lab_bench import POOL, TRUTH, Bench
from support import save

import labelwise
from labelwise import InputError
from labelwise.cli import intake
from labelwise.storage.records import DamagedError
from labelwise.storage.tables import Column
from labelwise.tasks.labels.edits import find_edits

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(intake, "refresh_report", lambda *_: None)


@pytest.fixture
def bench(tmp_path):
    (bench := Bench(tmp_path)).start()
    return bench


def are_right(bench, count):
    values = bench.study.ledger.read().values
    return len(values) == count and all(each["y"] == TRUTH[row] for row, each in values.items())


def test_an_id_that_would_rename_rows_is_refused(bench):
    with pytest.raises(InputError, match=r"wrong rows\. Keep --id ''"):
        bench.hand_in(bench.filled(), id="sample")
    bench.run()
    assert are_right(bench, 12)


def test_ids_of_withdrawn_requests_are_not_given_to_other_rows_either(tmp_path):
    (bench := Bench(tmp_path)).start()
    old = bench.filled()
    bench.run(seed=1)
    row = min(set(old["row_id"]) - set(bench.sheet()["row_id"]))
    assert bench.study.named_rows()[row] == int(row)


def test_a_sheet_keeps_its_ids_when_others_cannot_be_mistaken_for_them(tmp_path):
    (bench := Bench(tmp_path)).start(POOL.assign(sample=[f"S{n}" for n in POOL["sample"]]))
    bench.hand_in(bench.filled(), id="sample")
    assert are_right(bench, 12)


def test_another_worksheet_is_another_pool(tmp_path):
    with pd.ExcelWriter(tmp_path / "pool.xlsx") as book:
        POOL.to_excel(book, sheet_name="May", index=False)
        POOL[::-1].to_excel(book, sheet_name="June", index=False)
    bench = Bench(tmp_path)
    bench.run(pool="pool.xlsx", target="y", budget=12, family="linear", sheet="May")
    with pytest.raises(InputError, match="now give other rows"):
        bench.hand_in(bench.filled(), sheet="June")
    bench.run(sheet="", ignore="sample")
    assert are_right(bench, 12)


def test_a_changed_pool_is_noticed_without_its_record(bench, tmp_path):
    bench.hand_in(bench.filled())
    (bench.study.path / "pool.json").unlink()
    shutil.rmtree(bench.study.pool_folder)
    save(POOL[::-1], tmp_path / "pool.csv")
    with pytest.raises(InputError, match="pool has changed"):
        bench.run()
    save(POOL, tmp_path / "pool.csv")
    assert len(bench.run().bought) == 12


@pytest.mark.parametrize("lost", ["rounds/0001.json", "rounds/0002.json", "rounds"])
def test_a_missing_round_is_noticed(bench, lost):
    bench.run(budget=15)
    path = bench.study.path / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(DamagedError, match=r"000\d\.json is missing"):
        bench.run()


def test_a_label_is_fitted_where_it_was_measured(bench):
    sheet = bench.filled()
    row, heat = sheet["row_id"][0], int(sheet["heat"][0])
    sheet.loc[0, "heat"] = f"{heat + 3} °C"
    progress = bench.hand_in(sheet.assign(dose=sheet["dose"].astype(float).round(2)))
    expected = POOL[["heat", "dose"]].to_numpy()[bench.training.rows] + 0.0
    expected[0, 0] += 3
    np.testing.assert_array_equal(bench.training.raw[:, :2], expected)
    assert [note for note in bench.notices if "measured at" in note] == [
        f"Row {row} was measured at heat = {heat + 3}, as edited in to-label.csv line 2, and its "
        "label is fitted there."
    ]
    assert f"row {row} has an edited heat" in progress.notes[0]
    bench.label(f"{row},99", mode="correct")
    bench.run()
    assert (bench.training.raw[0, 0], bench.training.labels[0, 0]) == (heat + 3, 99)
    bench.label(f"{row},{heat + 5},99", header="row_id,heat,y", mode="correct")
    assert bench.run().key != progress.key
    assert bench.training.raw[0, 0] == heat + 5


def test_a_sheet_that_comes_back_as_it_went_out_has_no_edit(tmp_path):
    odd = {"solvent": ["'tis", "=A1", " two  words"] * 40, "dose": ["-999.0", "1.5", "(2)"] * 40}
    (bench := Bench(tmp_path)).start(POOL.assign(**odd), missing="-999")
    assert len(bench.hand_in(bench.filled()).bought) == 12
    assert not bench.training.edited


def test_replicates_at_other_inputs_are_other_points(bench):
    bench.label("5,30,1", "5,30,2", "5,33,7", header="row_id,heat,y")
    bench.run()
    assert bench.training.raw[:, 0].tolist() == [30, 33]
    assert bench.training.labels[:, 0].tolist() == [1.5, 7]


def test_a_column_of_ids_that_was_sorted_alone_is_refused(bench):
    sheet = bench.filled()
    with pytest.raises(InputError, match=r"(?s)12 line.*sorted alone"):
        bench.hand_in(sheet.assign(row_id=sheet["row_id"][::-1].to_numpy()))


NUMBER, DATE = Column(name="x", kind="number"), Column(name="x", kind="date", date_order="dmy")
LEVELS = Column(name="x", kind="category", levels=["007", "1-2", "Café", "true", "CO", "Co"])
MARCH_4_NOON = 19786.5


@pytest.mark.parametrize(
    ("column", "asked", "cells", "edited"),
    [
        (NUMBER, [80, 61.52], ["83", "61.52"], {0: 83}),
        (NUMBER, [80.37, 61.52], ["80", "61.52"], {0: 80}),
        (NUMBER, [80.37, 61.52], ["80", "62"], {}),
        (NUMBER, [0.19996, 0.51234], ["0.2", "0,512"], {}),
        (NUMBER, [0.19996, 0.51234], ["0.25", "0.51234"], {0: 0.25}),
        (NUMBER, [123456.7, 0.25, 1234], ["1.23E+05", "25%", "1,234.00"], {}),
        (NUMBER, [104, 9192631770], ["100", "9192631779"], {0: 100, 1: 9192631779}),
        (NUMBER, [1.234567, 1.5, 2, 5400], ["1.234.567", "01. Mai", "", "1:30:00"], {}),
        (NUMBER, [np.nan, np.nan, 1], ["NA", "5", "TRUE"], {1: 5}),
        (NUMBER, [80], ["about 83"], None),
        (DATE, [MARCH_4_NOON] * 4, ["3/4/24 12:00", "04.03.2024", "45355.5", "4-Mar-24"], {}),
        (DATE, [MARCH_4_NOON], ["05/03/2024"], {0: "2024-03-05"}),
        (LEVELS, [0, 1, 2, 3], ["7", "2-Jan", "CafÃ©", "TRUE"], {}),
        (LEVELS, [4, 4], ["Co", "café"], {0: "Co", 1: "Café"}),
        (LEVELS, [4], ["ＣＯ"], {}),
        (LEVELS, [4], ["THF"], None),
    ],
)
def test_rounding_and_reformatting_are_no_edit(column, asked, cells, edited):
    inputs, faults = find_edits([column], np.array(asked, float)[:, None], {"x": cells})
    assert {line: each["x"] for line, each in enumerate(inputs) if each} == (edited or {})
    assert bool(faults) == (edited is None)


def test_known_rows_stay_single_and_in_place_when_the_inputs_are_chosen_anew(tmp_path):
    known = POOL[:6].assign(y=TRUTH[:6], dose=[*POOL["dose"][:3], 10, 11, 12])
    save(known, tmp_path / "known.csv")
    (bench := Bench(tmp_path)).start(known="known.csv", features=["heat", "solvent"])
    for options in ({"features": ["heat", "dose"]}, {"categorical": ["heat"], "budget": 90}):
        assert bench.run(**options).known == 6
        fitted = np.c_[bench.training.raw[:, 1], bench.training.labels].tolist()
        assert sorted(fitted) == sorted(known[["dose", "y"]].to_numpy().tolist())


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_exported_labels_are_read_back_whole(bench, tmp_path, ending):
    sheet = bench.filled()
    sheet.loc[:2, "y"], sheet.loc[3, "heat"] = ["skip", "<0.5", "4"], "101"
    bench.hand_in(pd.concat([sheet, sheet[2:3].assign(y="5")]))
    labelwise.export(bench.study.path, out := tmp_path / f"labels.{ending}", what="labels")
    table = (
        pd.read_excel(out, engine="openpyxl")
        if ending == "xlsx"
        else getattr(pd, f"read_{ending}")(out)
    )
    about = ["replicate", "round", "source", "error"]
    assert list(table) == ["row_id", "heat", "dose", "solvent", "y", *about]
    assert table.iloc[0][about[1:]].tolist() == [1, "sheet", "it was marked as unlabelable"]
    written, old = bench.study.ledger.path.read_bytes(), bench.training
    bench.run(known=str(out))
    assert bench.study.ledger.path.read_bytes() == written
    # In a pool of another order, the positions in the file name other rows.
    (other := Bench(tmp_path / "other")).start(POOL[::-1], known=str(out))

    def points(training):
        line, value, side = training.readings["y"]
        return sorted(zip(training.raw[line, :2].tolist(), value, side, strict=True))

    assert points(other.training) == points(old)
    assert len(other.study.ledger.read().outside) == 1


def test_the_sheet_of_a_dropped_target_makes_way_for_the_new_one(bench):
    bench.hand_in(bench.filled())
    bench.run(target=["y", "z"])
    assert len(bench.run(target="z").pending) == 12
    assert list(bench.sheet())[-2:] == ["solvent", "z"]
    assert are_right(bench, 12)


def test_a_packed_zarr_array_is_learned_in_its_own_units(tmp_path):
    values = POOL[["heat", "dose"]].to_numpy().round(2)
    stored = ((values - 50) * 100).round().astype(np.int16)
    zarr.save_array(
        tmp_path / "x.zarr", stored, attributes={"scale_factor": 0.01, "add_offset": 50}
    )
    model = labelwise.learn(tmp_path / "x.zarr", values[:, 1].take, budget=9, degree=1, width=1)
    np.testing.assert_allclose(model.predict(values), values[:, 1], atol=1e-9)
