"""Predictions are written whole or not at all, and text stays text."""

import csv

import openpyxl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import TableWriter, open_table

EXTENSIONS = ["csv", "tsv", "csv.gz", "parquet", "xlsx"]
NOTES = ['a, "b"', "two\nlines", "é"]
BATCH = pa.record_batch({"id": ["007", "008", "009"], "note": NOTES, "y": [0.1, -1e-9, None]})
RISKY = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t=1"]
HARMLESS = ["-3.5", "-1e-9", "-1,5", "+4", "-", "a=b"]


def write(path, *batches, like=None):
    with TableWriter(path, like=like) as writer:
        for batch in batches:
            writer.write(batch)
    return path


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_what_is_written_reads_back(tmp_path, extension):
    path = write(tmp_path / f"out.{extension}", BATCH[:1], BATCH[1:1], BATCH[1:])
    (batch,) = open_table(path).batches()
    assert batch.text("id").to_pylist() == ["007", "008", "009"]
    assert batch.text("note").to_pylist() == NOTES
    assert_array_equal(batch.numbers("y"), [0.1, -1e-9, float("nan")])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), TableWriter(path) as writer:
        writer.write(BATCH)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_excel_is_given_accents_and_long_ids_in_forms_that_it_keeps(tmp_path):
    batch = pa.record_batch({"é": [2**60 + 1]})
    assert write(tmp_path / "out.csv", batch).read_bytes().startswith("é".encode("utf-8-sig"))
    book = openpyxl.load_workbook(write(tmp_path / "out.xlsx", batch))
    assert book.active["A2"].value == str(2**60 + 1)


def test_csv_text_is_no_formula(tmp_path):
    path = write(tmp_path / "out.csv", pa.record_batch({"=name": RISKY + HARMLESS}))
    with path.open(newline="") as stream:
        cells = [cell for (cell,) in csv.reader(stream)]
    assert cells == ["'" + cell for cell in ["=name", *RISKY]] + HARMLESS


def test_workbook_text_is_no_formula(tmp_path):
    path = write(tmp_path / "out.xlsx", pa.record_batch({"=name": RISKY + HARMLESS}))
    cells = [(cell.value, cell.data_type) for (cell,) in openpyxl.load_workbook(path).active]
    assert cells == [(text, "s") for text in ["=name", *RISKY, *HARMLESS]]


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("in.csv", "x;k\n-1,5;a\n", "x;k;y\n-1,5;a;0,25\n"),
        ("in.csv", 'x,k\n"-1,5",a\n', 'x,k,y\n"-1,5",a,"0,25"\n'),
        ("in.csv", "x\tk\n-1.5\ta\n", "x\tk\ty\n-1.5\ta\t0.25\n"),
        ("in.dat", "x\tk\n-1.5\ta\n", "x,k,y\n-1.5,a,0.25\n"),
    ],
)
def test_a_csv_follows_its_input(tmp_path, name, source, expected):
    (tmp_path / name).write_text(source)
    table = open_table(tmp_path / name)
    batches = [batch.cells.append_column("y", [0.25]) for batch in table.batches()]
    assert write(tmp_path / "out.csv", *batches, like=table).read_text() == expected


def test_what_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.parquet"):
        TableWriter(tmp_path / "out.json")
    with pytest.raises(InputError, match="1,048,575 rows"):
        write(tmp_path / "out.xlsx", pa.record_batch({"y": pa.repeat(1.0, 1 << 20)}))
    assert not list(tmp_path.iterdir())
