"""Replicates, corrections and withdrawals, from sheets and files that are read again and again."""

import os
from pathlib import Path

import pandas as pd
import pytest
from lab_bench import POOL, TRUTH, Bench
from support import save

from labelwise import InputError
from labelwise.cli import intake
from labelwise.numerics.features.censoring import Censored
from labelwise.tasks.labels.matching import same_label

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(intake, "refresh_report", lambda *_: None)


@pytest.fixture
def bench(tmp_path):
    (bench := Bench(tmp_path)).start()
    return bench


def with_lines(sheet, *labels):
    """The sheet with its first row on a line for each label."""
    first = sheet.iloc[[0] * len(labels)].assign(y=list(labels))
    return pd.concat([first, sheet[1:]])


def test_replicates_are_all_kept_and_one_can_be_corrected_or_withdrawn(bench):
    sheet = bench.filled()
    row = sheet["row_id"][0]
    assert len(bench.hand_in(with_lines(sheet, "4", "4", "7")).bought) == 12
    assert (bench.labels(row), bench.training.labels[0, 0]) == ([4, 4, 7], 5)
    written = bench.study.ledger.path.read_bytes()
    bench.hand_in(with_lines(sheet, "7", "4", "4")[::-1])
    assert bench.study.ledger.path.read_bytes() == written
    bench.hand_in(with_lines(sheet, "4", "4", "4"))
    assert bench.labels(row) == [4, 4, 4]
    progress = bench.hand_in(with_lines(sheet, "4", "skip", "6", "5"))
    assert sorted(bench.labels(row)) == [4, 5, 6]
    assert "noise of one measurement at 1 " in progress.notes[0]
    bench.hand_in(with_lines(sheet, "4", "skip", "6"))
    assert sorted(bench.labels(row)) == [4, 6]


def test_a_line_pasted_twice_is_one_measurement(bench):
    sheet = bench.filled()
    bench.hand_in(with_lines(sheet, "4", "4.0"))
    assert bench.labels(sheet["row_id"][0]) == [4]


def test_a_second_file_is_a_conflict_until_it_is_called_a_replicate_or_a_correction(bench):
    bench.label("5,1.5", name="monday.csv")
    with pytest.raises(InputError, match=r"conflict.*--correct.*--replicate"):
        bench.label("5,2.5")
    for _ in range(2):
        bench.label("5,2.5", mode="replicate")
    bench.label("5,3.5", "5,4.5", name="triplicates.csv")
    bench.label("5,5,5.5", name="numbered.csv", header="row_id,replicate,y")
    assert bench.labels(5) == [1.5, 2.5, 3.5, 4.5, 5.5]
    bench.label("5,1.25", name="monday.csv", mode="correct")
    assert bench.labels(5) == [1.25, 2.5, 3.5, 4.5, 5.5]
    bench.label("5,9", name="whole.csv", mode="correct")
    assert bench.labels(5) == [9]


@pytest.mark.parametrize(
    ("held", "typed", "same"),
    [
        (9192631770.0, 9192631779.0, False),
        (9192631779.0, 9192631780.0, False),
        (1.0000000001, 1.0000000002, False),
        (0.1234567890123456, 0.123456789, True),
        (1234.567890123456, 1234.56789012346, True),
        (0.1 + 0.2, 0.3, True),
    ],
)
def test_only_a_spreadsheets_rounding_is_the_same_label(held, typed, same):
    assert same_label(held, typed) == same


def test_a_correction_of_the_last_digit_counts(bench):
    bench.label("5,9192631770")
    bench.label("5,9192631779", mode="correct")
    assert bench.labels(5) == [9192631779]


@pytest.mark.parametrize("first", ["known", "sheet"])
def test_a_known_file_never_undoes_a_correction(tmp_path, first):
    (bench := Bench(tmp_path)).start(target=["y", "z"])
    known = pd.DataFrame({"row_id": [5, 6], "y": [1.0, 2.0], "z": [3.0, 4.0]})
    path = save(known, tmp_path / "known.csv")
    bench.run(known="known.csv") if first == "known" else bench.label("5,1.0")
    bench.label("5,1.5", mode="correct")
    bench.run(known="known.csv")
    save(known.assign(z=[3.5, 4.0]), path)
    os.utime(path, ns=(1, 1))
    bench.run(features=["heat", "dose"])
    assert (bench.labels(5), bench.labels(5, "z")) == ([1.5], [3.5])
    save(known.assign(y=[1.75, 2.0]), path)
    bench.run()
    assert bench.labels(5) == [1.75 if first == "known" else 1.5]
    assert first == "known" or "was corrected to 1.5, which stands" in " ".join(bench.notices[-2:])


def test_a_sheet_that_caught_up_with_one_correction_does_not_undo_the_next(bench):
    sheet = bench.filled()
    row = sheet["row_id"][0]
    bench.hand_in(with_lines(sheet, "5"))
    bench.label(f"{row},6", mode="correct")
    save(with_lines(sheet, "6"), bench.study.sheet_path)
    bench.label(f"{row},7", mode="correct")
    bench.run()
    assert bench.labels(row) == [7]


def test_a_withdrawn_label_is_asked_for_again_and_its_old_sheet_does_not_restore_it(bench):
    bench.hand_in(sheet := bench.filled())
    row = sheet["row_id"][3]
    bench.label(withdraw=[row])
    assert bench.run().pending == [int(row)]
    assert bench.sheet()["row_id"].tolist() == [row]
    os.utime(bench.study.path / "sheets/to-label-1.csv", ns=(1, 1))
    assert bench.hand_in(bench.sheet().assign(y="2.5")).pending == []
    assert bench.labels(row) == [2.5]
    with pytest.raises(InputError, match="no label to withdraw"):
        bench.label(withdraw=[str(min(set(POOL.index) - set(sheet["row_id"].astype(int))))])


def test_skip_withdraws_a_label_and_another_row_replaces_it(bench):
    bench.hand_in(sheet := bench.filled())
    first, second = sheet["row_id"][:2]
    with pytest.raises(InputError, match="has a label on record"):
        bench.label(f"{second},skip")
    bench.label(f"{second},skip", mode="correct")
    progress = bench.hand_in(with_lines(sheet, "skip"))
    assert (progress.failed, len(progress.pending)) == ({int(first), int(second)}, 2)


def test_a_table_that_repeats_a_withdrawn_label_has_its_row_replaced(tmp_path):
    save(TRUTH.to_frame("y"), tmp_path / "all.csv")
    row = min((bench := Bench(tmp_path)).start(labels="all.csv").bought)
    bench.label(withdraw=[str(row)])
    progress = bench.run()
    assert (progress.failed, len(progress.bought)) == ({row}, 12)


def test_a_label_too_large_to_fit_is_refused_by_its_line(bench):
    with pytest.raises(InputError, match=r"line 2: y is 1e\+308"):
        bench.label("5,1e308", "6,2")
    assert (bench.labels(5), bench.labels(6)) == ([], [2])


def test_percentages_and_plain_numbers_are_never_mixed(bench):
    bench.label("5,85%", "6,0.5")
    with pytest.raises(InputError, match="line 2: y lacks the % sign"):
        bench.label("7,72", name="tuesday.csv")
    bench.run(bounds="y=0..100")
    bench.label("5,85%", "7,72", mode="correct")
    assert (bench.labels(5), bench.labels(7)) == ([85], [72])


def test_several_files_are_taken_in_even_if_one_is_bad(bench, tmp_path):
    files = {"a.csv": "row_id,y\n5,1\n", "b.csv": "who,y\n6,2\n", "c.csv": "row_id,y\n7,n.d.\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    paths, options = [tmp_path / name for name in files], {"detection_limit": ["0.1"]}
    with pytest.raises(InputError, match=r"b\.csv has no column 'row_id'"):
        intake.change_labels(bench.study.path, paths, [], options, "add")
    assert (bench.labels(5), bench.labels(7)) == ([1], [Censored("<", 0.1)])


def test_a_sheet_saved_just_before_or_after_it_is_filed_is_read(bench, monkeypatch):
    sheet, rename = bench.filled(), Path.rename

    def save_first(path, to):
        save(sheet[:5], path)
        return rename(path, to)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", save_first)
        assert len(bench.run(budget=14).bought) == 5
    assert len(bench.sheet()) == 9
    save(sheet[:8], bench.study.path / "sheets/to-label-1.csv")
    assert len(bench.run().bought) == 8


def test_the_sheet_can_be_a_workbook_with_only_some_columns(tmp_path):
    wide = POOL.join(pd.DataFrame({f"bit{n}": POOL["heat"] % 2 for n in range(30)}))
    (bench := Bench(tmp_path)).start(wide, sheet_format="xlsx", show=["solvent,h*"])
    path = bench.study.path / "to-label.xlsx"
    sheet = pd.read_excel(path, dtype={"row_id": int}, engine="openpyxl")
    assert list(sheet) == ["row_id", "solvent", "heat", "y"]
    assert sheet["heat"].tolist() == POOL["heat"][sheet["row_id"]].tolist()
    assert not bench.study.sheet_path.exists()
    sheet.assign(y=[1.5] * 4 + [None] * 8).to_excel(path, index=False)
    saved = path.read_bytes()
    assert (len(bench.run().bought), path.read_bytes()) == (4, saved)
    bench.run(show=["dose"], sheet_format="csv")
    assert (list(bench.sheet()), len(bench.sheet())) == (["row_id", "dose", "y"], 8)
    with pytest.raises(InputError, match="Did you mean 'dose'"):
        bench.run(show=["doze"])


@pytest.mark.parametrize("how", ["labels", "known", "own column"])
def test_tables_of_labels_hold_bounds_and_replicates_too(tmp_path, how):
    cells = TRUTH.astype(str).where(POOL.index % 3 > 0, "<2.5").where(POOL.index % 4 > 0, "n.d.")
    table, options = pd.DataFrame({"row_id": POOL.index, "y": cells}), {"detection_limit": 0.5}
    save(pd.concat([table, table.assign(y="99")]), tmp_path / "all.csv")
    pool = POOL.assign(y=cells.where(POOL.index < 60, "")) if how == "own column" else POOL
    options |= {} if how == "own column" else {how: "all.csv"}
    rows = (bench := Bench(tmp_path)).start(pool, **options).labelled
    assert len(rows) >= 12
    for row in rows:
        first = {"<2.5": Censored("<", 2.5), "n.d.": Censored("<", 0.5)}.get(cells[row], TRUTH[row])
        assert bench.labels(row) == [first, 99][: 1 if how == "own column" else 2]
