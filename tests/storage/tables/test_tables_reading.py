"""Each form of a file gives the clean file's result, or a message that names the cause."""

import bz2
import datetime as dt
import gzip
import lzma
import subprocess
import sys
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import (
    ReadOptions,
    frame_table,
    infer_schema,
    open_table,
    to_raw,
)
from labelwise.storage.tables.formats import delimited
from labelwise.storage.tables.values.options import MAX_CELL_LENGTH, MAX_COLUMNS

NAN = np.nan
CLEAN = "x,load,kind\n1.5,1200,béton\n-2.25,30,steel\n,4500,béton\n4,7,steel\n"
EXPECTED = [[1.5, 1200, 0], [-2.25, 30, 1], [NAN, 4500, 0], [4, 7, 1]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def ingest(table):
    schema = infer_schema(table)
    return schema, np.vstack([to_raw(schema, batch, grow=True) for batch in table.batches()])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="pool.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace("\n,", "\n?,").replace(",", "   ").replace("\n", " \n "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("4500", "4.500"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("4500", '"4,500"'),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200"),
    "minus sign": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-2.25", "(2.25)"),
    "fortran": CLEAN.replace("1200", "1.2D+03"),
    "NA": CLEAN.replace("\n,", "\n NA ,"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r").rstrip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "ctrl-z": CLEAN + "\x1a",
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "title": "Trial 7,,\n,,\n" + CLEAN,
    "title with a comma": "Trial, 2024\n" + GERMAN,
    "metadata": "Operator,Ann\nRuns,4\n\n" + CLEAN,
    "comments": "# made by a, b, c\n" + CLEAN.replace("\n4,", "\n# checked\n4,"),
    "commented header": "# " + CLEAN,
    "group names": "Inputs,Other,\n" + CLEAN,
    "units": CLEAN.replace("kind\n", "kind\nmm,kg,\n"),
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("steel\n", "steel\n\n,,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "spaced quotes": CLEAN.replace(",steel", ', "steel"'),
    "total": CLEAN + "3.25,5737,Total\n",
    "source note": CLEAN + "\nSource: our lab\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form_reads_as_the_clean_file(saved, form):
    schema, raw = ingest(open_table(saved(FORMS[form])))
    assert [column.name for column in schema.columns] == ["x", "load", "kind"]
    assert schema.columns[2].levels == ["béton", "steel"]
    assert_array_equal(raw, EXPECTED)


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("800\t0.5\n1000\t0.25\n", ["c1", "c2"], 2),
        ("M,0.4\nF,0.3\nM,0.2\n", ["c1", "c2"], 3),
        ("1,5;2,5\n3,5;4,25\n", ["c1", "c2"], 2),
        ("1,5 2,5\n3,5 4,25\n", ["c1", "c2"], 2),
        ("1,2,3\n4,5,6\n7,8,9\n", ["c1", "c2", "c3"], 3),
        ("x\n1,5\n2,25\n", ["x"], 2),
        ("colour,size\nred,S\nblue,M\nred,M\n", ["colour", "size"], 3),
        ("tags,b\nx;y,1\nz;w,2\nx;y,3\nx;y,4\n", ["tags", "b"], 4),
        ("0,1,2\n0.5,1.5,2\n1.1,2.5,3\n", ["0", "1", "2"], 2),
        ("name,2019,2020\na,1.5,2.5\nb,3.5,1.2\n", ["name", "2019", "2020"], 2),
        ("10m,20m\n1,2\n4,5\n", ["10m", "20m"], 2),
        ("# made by sim v2\n# x y\n1 2\n4 5\n# restart\n7 1\n", ["x", "y"], 3),
        ('"a" "b"\n"1" 2.5 "u v"\n"2" 3.5 "w"\n', ["c1", "a", "b"], 2),
        ("Operator,Ann\nDate,2024-01-01\n\nx,y\n1,2\n3,4\n5,6\n7,8\n", ["x", "y"], 4),
        ("Runs,4,\nOperator,Ann,\nx,y,z\n1,2,3.3\n3,4,1\n5,6,2\n7,8,2\n", ["x", "y", "z"], 4),
        ("a,a, b \n1,2,3\n3,4,5\n", ["a", "a_2", "b"], 2),
        ("n,kind\n1,low\n2,high\n4,low\n3,average\n", ["n", "kind"], 4),
        ("sex,n\nmale,1\ntotal,3\nmale,2\ntotal,5\n", ["sex", "n"], 4),
    ],
)
def test_the_header_and_the_rows_are_found(saved, text, columns, rows):
    table = open_table(saved(text))
    assert table.columns == columns
    assert len(ingest(table)[1]) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("Title\n\nx,y\n1,2\n\n3,oops\n5,6\n7,8\n", r"line 6: 'oops' in column 'y'.*--missing"),
        ("x,y\n1,2\n\nu,v\n3,4\n5,6\n7,8\n9,9\n", "line 4: 'u'"),
        ("x,y\nbad,bad\n1,2\n3,4\n5,6\n", "line 2: 'bad'"),
        (",a,b\n0,oops,bad\n1,2.5,3\n2,1,1\n3,1,1\n", "line 2: 'oops'"),
        ("1.5,2.5,y\n1,2,3\n5,1,2\n4,4,1\n", "line 1: 'y'.*--header"),
        ("x,y\n" + "".join(f"{i}%,1\n" for i in range(30)) + "4,1", "lacks the %"),
        ("x,y\n1,2\n-inf,3\n", "line 3.*infinite"),
        ("x;y\n1,234;2\n2,345;3\n", "line 2: '1,234'.*--decimal"),
        ("x;y\n1.234;2\n2.345;3\n", "line 2: '1.234'.*--decimal"),
        ("x;y\n1.5;2\n2,5;3\n3.5;3\n", "line 3: '2,5'.*decimal mark"),
        ("d,y\n01/02/2024,2\n03/04/2024,3\n", "line 2: '01/02/2024'.*--date-order"),
        ("d,y\n13/02/2024,2\n14/02/2024,3\n02/15/2024,3\n", "line 4: '02/15/2024'"),
        ("a,b\n1,5,2,5\n2,5,3,5\n", "line 2 has 4 cells for 2 columns"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n1 1 1\n", "line 3 has 2 values for 3 columns"),
        ('a,b\n1,u\n2,"v\n3,w\n', "line 3 opens a quote"),
        ('a,b\n1,"u\n2,"v\n3,w\n', "line 2 has a stray quote"),
        ('{"a": 1, "b": 2}\n', "not a table"),
        (b"PK\x03\x04 and no more", "cannot be opened as a workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be read to its end"),
    ],
)
def test_a_refusal_names_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        ingest(open_table(saved(content)))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1,234;2\n", {"decimal": ","}, [[1.234, 2]]),
        ("x;y\n1,234;2\n", {"decimal": "."}, [[1234, 2]]),
        ("d\n01/02/1970\n", {"date_order": "dmy"}, [[31]]),
        ("d\n01/02/1970\n", {"date_order": "mdy"}, [[1]]),
        ("5,3\n1,2\n", {"header": True}, [[1, 2]]),
        ("a,b\nc,d\n", {"header": False}, [[0, 0], [1, 1]]),
        ("x:y\n1:2\n", {"separator": ":"}, [[1, 2]]),
        ("x\n1\nlost\n-999.0\n2\n", {"missing": ("lost", "-999")}, [[1], [NAN], [NAN], [2]]),
    ],
)
def test_options_settle_what_the_file_does_not(saved, content, options, expected):
    assert_array_equal(ingest(open_table(saved(content), ReadOptions(**options)))[1], expected)


def test_a_named_encoding_is_used(saved):
    path = saved("вес,y\n1,2\n".encode("cp1251"))
    assert open_table(path, ReadOptions(encoding="cp1251")).columns == ["вес", "y"]
    assert "--encoding" in open_table(path).notices[0]


def test_bytes_that_the_named_encoding_lacks_are_refused_by_line(saved):
    with pytest.raises(InputError, match="line 3 is not utf-8"):
        open_table(saved("a,b\néé,1\n".encode() + b"\xe9,2\n"), ReadOptions(encoding="utf-8"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("position", [(1 << 20) - 1, (1 << 20) + 99])
def test_a_first_accent_is_read_however_late_it_comes(saved, encoding, position):
    start = ("x,kind\n" + "1.5,steel\n" * ((position - 20) // 10) + "2,b").ljust(position, "b")
    *_, last = open_table(saved(f"{start}é\n".encode(encoding))).batches()
    assert last.text("kind")[-1].as_py().endswith("bé")


@pytest.mark.parametrize("word", ["颗廉赴伶颗", "Δp", "−3 µm"])
def test_utf_8_need_not_read_like_prose(saved, word):
    schema, _ = ingest(open_table(saved("x,load,kind\n" + f"1.5,20,steel\n2.5,30,{word}\n" * 4)))
    assert schema.columns[2].levels == ["steel", word]


def test_limits_are_stated(saved):
    with pytest.raises(InputError, match="limit is 20,000"):
        open_table(saved(",".join(["1"] * (MAX_COLUMNS + 1))))
    with pytest.raises(InputError, match="line of over 16 MB"):
        open_table(saved("1" * (17 << 20)))
    with pytest.raises(InputError, match=r"line 302.*1,000,000 characters"):
        ingest(open_table(saved("a,b\n" + "1,u\n" * 300 + "2," + "v" * (MAX_CELL_LENGTH + 1))))


def test_later_rows_settle_the_notation(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    text = "x;d\n" + "1,234;01/02/1970\n" * 50 + "1,5;13/02/1970\n"
    assert_array_equal(ingest(open_table(saved(text)))[1][0], [1.234, 31])


def test_a_late_change_of_decimal_mark_is_refused(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    with pytest.raises(InputError, match="line 102: '1,5'"):
        ingest(open_table(saved("x\ty\n" + "1.234\t1\n" * 100 + "1,5\t1\n")))


def test_columns_are_found_forgivingly(saved):
    table = open_table(saved("Price ,t,T\n1,2,3\n"))
    assert [table.find(name) for name in (" price", "t", "T")] == ["Price", "t", "T"]
    assert not table.has("cost")
    with pytest.raises(InputError, match="Did you mean 'Price'"):
        table.find("prize")


def test_a_missing_file_suggests_its_neighbour(saved):
    with pytest.raises(InputError, match=r"Did you mean 'pool\.csv'"):
        open_table(saved(CLEAN).with_name("pol.csv"))


def test_a_workbook_keeps_ids_numbers_and_row_numbers(tmp_path):
    rows = [
        [],
        [None, "Trial 7"],
        [None, "id", "x", "made"],
        [None, "00042", 1.234, dt.date(1970, 1, 3)],
        [],
        [None, 43.0, "2,5", dt.datetime(1970, 1, 1, 12)],
    ]
    table = open_table(workbook(tmp_path / "pool.xlsx", notes=[["See data"]], data=rows))
    (batch,) = table.batches()
    assert batch.text("id").to_pylist() == ["00042", "43"]
    assert batch.where(1) == "pool.xlsx row 6"
    assert_array_equal(ingest(table)[1], [[1.234, 2], [2.5, 0.5]])


def test_a_worksheet_is_chosen_by_name_or_by_its_columns(tmp_path):
    path = workbook(tmp_path / "two.xlsx", big=[["a"], [1], [2], [3]], small=[["y"], [1]])
    assert open_table(path).columns == ["a"]
    assert open_table(path, expect=["y"]).columns == ["y"]
    assert open_table(path, ReadOptions(sheet="Small")).columns == ["y"]
    with pytest.raises(InputError, match="Did you mean 'small'"):
        open_table(path, ReadOptions(sheet="smal"))


def test_a_hidden_worksheet_is_passed_over(tmp_path):
    path = workbook(tmp_path / "two.xlsx", big=[["a"], [1], [2], [3]], small=[["y"], [1]])
    book = openpyxl.load_workbook(path)
    book["big"].sheet_state = "hidden"
    book.save(path)
    assert open_table(path).columns == ["y"]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "<f2"])
def test_npy_streams_in_either_order_and_keeps_empty_rows(tmp_path, order, dtype):
    array = np.random.default_rng(0).normal(size=(140_000, 2)).astype(dtype, order=order)
    array[5] = NAN
    np.save(tmp_path / "pool.npy", array)
    table = open_table(tmp_path / "pool.npy")
    assert len(list(table.batches())) > 1
    assert_array_equal(ingest(table)[1], array)


def test_npy_refuses_pickles_cubes_and_cut_files(tmp_path):
    path = tmp_path / "pool.npy"
    for array, message in [(np.array([{}]), "pickled"), (np.ones((2, 2, 2)), "Reshape")]:
        np.save(path, array)
        with pytest.raises(InputError, match=message):
            open_table(path)
    np.save(path, np.ones((9, 2)))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="damaged"):
        ingest(open_table(path))


def test_a_folder_joins_formats_by_column_name_in_natural_order(saved, tmp_path):
    saved("b;a\n0,5;10\n", "pool/part10.csv")
    saved("a,b\n2,0.5\n", "pool/part2.csv")
    parquet.write_table(pa.table({"A": [3], "b": [0.5]}), tmp_path / "pool/part3.parquet")
    for junk in ("_SUCCESS", ".part2.csv.crc", "~$part4.xlsx", "README.txt"):
        saved("junk", f"pool/{junk}")
    folder = tmp_path / "pool"
    assert_array_equal(ingest(open_table(folder))[1], [[2, 0.5], [3, 0.5], [10, 0.5]])
    saved("a,b\n1,0.5\n", "pool/part1.csv")
    grown = open_table(folder, first_files=["part2.csv", "part3.parquet", "part10.csv"])
    assert list(ingest(grown)[1][:, 0]) == [2, 3, 10, 1]
    with pytest.raises(InputError, match=r"no longer holds gone\.csv"):
        open_table(folder, first_files=["gone.csv"])
    saved("a,c\n1,2\n", "pool/part20.csv")
    with pytest.raises(InputError, match=r"part20\.csv lacks 'b'"):
        ingest(open_table(folder))


def test_hive_partitions_become_columns(tmp_path):
    data = pa.table({"x": [1.0, 2.0, 3.0], "site": ["a/b", "c", None], "year": [2023, 2024, 2024]})
    parquet.write_to_dataset(data, tmp_path, partition_cols=["site", "year"])
    schema, raw = ingest(open_table(tmp_path))
    assert schema.columns[1].levels == ["a/b", "c"]
    assert_array_equal(raw[np.argsort(raw[:, 0])], [[1, 0, 2023], [2, 1, 2024], [3, NAN, 2024]])


def test_frames_and_arrays_of_objects():
    rows = [[1.5, "u", True], [None, "v", False], ["2", None, True]]
    for data in (rows, np.array(rows, dtype=object), pd.DataFrame(rows)):
        assert_array_equal(ingest(frame_table(data))[1], [[1.5, 0, 0], [NAN, 1, 1], [2, NAN, 0]])
    with pytest.raises(InputError, match="differ in length"):
        frame_table([[1, 2], [3]])


def test_typed_cells_are_spelled_as_typed():
    columns = {
        "whole": pa.array([42.0, 12345678901234.0, NAN]),
        "single": pa.array([0.1, 2, None], pa.float32()),
        "when": pa.array([dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4), None]),
    }
    (batch,) = frame_table(pa.table(columns)).batches()
    assert batch.text("whole").to_pylist() == ["42", "12345678901234", ""]
    assert batch.text("single").to_pylist() == ["0.1", "2", ""]
    assert batch.text("when").to_pylist() == ["2024-01-02", "2024-01-02 03:04:00", ""]


@pytest.mark.slow
def test_importing_loads_neither_pandas_nor_openpyxl():
    code = "import sys, labelwise.storage.tables; print({'pandas', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("word", ["plain", "−2", "T (°C)", "½ µm", "温度", "Größe", "+AGE-"])
@pytest.mark.parametrize("rows", [1, 150_000])
def test_utf_8_is_read_as_such_and_without_a_notice(saved, word, rows):
    table = open_table(saved("x,name\n" + "1.5,some\n" * rows + f"2,{word}\n"))
    assert [batch.text("name")[-1].as_py() for batch in table.batches()][-1] == word
    assert table.notices == []
