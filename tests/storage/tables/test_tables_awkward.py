"""Files as instruments, simulators and other programs write them."""

import datetime as dt
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import ReadOptions, frame_table, infer_schema, open_table, to_raw
from labelwise.storage.tables.formats import delimited, worksheets

NAN = np.nan
ROWS = [[1.5, 20, 0.25], [2.5, 10, 7], [0.5, 30, 3], [4, 15, 1.5]]
NAMES = ["width (m)", "load (N)", "T (K)"]
WAVY = [i * 7 % 11 + 0.5 for i in range(30)]


def lines(separator, rows=ROWS):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def read(table, **choices):
    schema = infer_schema(table, **choices)
    return schema, np.vstack([to_raw(schema, batch, grow=True) for batch in table.batches()])


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **options):
        (tmp_path / "pool.txt").write_text(text, encoding="utf-8")
        return open_table(tmp_path / "pool.txt", ReadOptions(**options))

    return open_text


@pytest.fixture
def book(tmp_path):
    def open_book(rows, **cells):
        made = openpyxl.Workbook()
        for row in rows:
            made.active.append(row)
        for place, value in cells.items():
            made.active[place] = value
        made.save(tmp_path / "pool.xlsx")
        return open_table(tmp_path / "pool.xlsx")

    return open_book


@pytest.mark.parametrize(
    "text",
    [
        "% Model,a.mph\n% Nodes,4\n% width (m),load (N),T (K)\n" + lines(","),
        "% Model:   a.mph\n% Length unit:   m\n% width (m)   load (N)   T (K)  \n" + lines("    "),
        "# run 7\n# width (m) load (N) T (K)\n" + lines(" "),
        "Trial 7\nwidth (m)  load (N)  T (K)\n" + lines("  "),
        "width (m),load (N),T (K)\n".join(["", lines(",", ROWS[:2]), lines(",", ROWS[2:])]),
    ],
)
def test_headers_in_comments_between_spaces_or_repeated(opened, text):
    table = opened(text)
    assert table.columns == NAMES
    assert_array_equal(read(table)[1], ROWS)
    assert table.find("% width (m)") == "width (m)"


def test_a_name_may_start_with_a_per_cent_sign(opened):
    assert opened("% yield,a,b\n" + lines(",")).columns[0] == "% yield"


def test_spaces_and_tabs_may_both_separate(opened):
    table = opened("".join(f'{a}   {b}  {c}\t"pump no. {b > 15}"\n' for a, b, c in ROWS))
    schema, raw = read(table)
    assert_array_equal(raw[:, :3], ROWS)
    assert schema.columns[3].levels == ["pump no. True", "pump no. False"]
    assert opened("x\tsize\n" + "1.5\t1 200\n2\t3 400\n" * 3).columns == ["x", "size"]


def test_arff(opened):
    head = (
        "% Pumps\n@RELATION pumps\n@attribute 'the maker' {acme,'b, c'}\n@attribute stage{1,2}\n"
        "@Attribute speed\treal\n\n@data\n"
    )
    table = opened(head + "acme,2,1.5\n% checked\n'b, c', 1, ? % late\n{2 4}\n")
    schema, raw = read(table)
    assert table.columns == ["the maker", "stage", "speed"]
    assert [column.levels for column in schema.columns] == [["acme", "b, c"], ["2", "1"], []]
    assert_array_equal(raw, [[0, 0, 1.5], [1, 1, NAN], [0, 1, 4]])
    with pytest.raises(InputError, match="line 9 does not have one value for each of the 3"):
        read(opened(head + "acme,2,1.5\nacme,2\n"))


@pytest.mark.parametrize("name", [None, "__null_dask_index__", "when"])
def test_a_stored_index_is_no_input(tmp_path, name):
    frame = pd.DataFrame({"x": WAVY}, pd.Index([*range(10)] * 3, name=name))
    frame.to_parquet(tmp_path / "pool.parquet")
    table = open_table(tmp_path / "pool.parquet")
    assert "stored index" in infer_schema(table).left_out[table.columns[1]]
    assert_array_equal(read(table, features=table.columns)[1][:, 1], frame.index)


@pytest.mark.parametrize(
    ("name", "values", "is_input"),
    [
        ("entry", range(30), False),
        ("Versuch", range(1, 31), False),
        ("", [*range(10)] * 3, False),
        ("Unnamed: 0", [*range(10)] * 3, False),
        ("Versuch", range(5, 35), True),
        ("time (s)", range(30), True),
        ("x1", range(30), True),
    ],
)
def test_a_row_counter_is_no_input(opened, name, values, is_input):
    table = opened(f"{name},other\n" + lines(",", zip(values, WAVY, strict=True)))
    assert len(infer_schema(table).columns) == 1 + is_input
    assert any("--ignore" in each for each in table.notices) == (is_input and values[0] == 0)


@pytest.mark.parametrize(
    ("other", "noticed"),
    [
        *((slip, True) for slip in ("N-Hexane", "n hexane", "nhexane", "n-hexane.", "n-hexane;")),
        ("\uff4e-hexane", True),
        ("n-hexane+", False),
        ("oil", False),
    ],
)
def test_near_identical_spellings_get_a_notice(other, noticed):
    table = frame_table({"solvent": ["n-hexane", "-1", "1", other] * 3})
    assert len(read(table)[0].columns[0].levels) == 4
    assert any(f"'n-hexane' and '{other}'" in each for each in table.notices) == noticed
    assert sum("read as two categories" in each for each in table.notices) == noticed


def test_unique_text_is_never_silently_a_category():
    smiles = ["C" * (i % 6 + 1) + "(=O)" + "c1ccccc1" * (i // 6) for i in range(30)]
    columns = {"molecule": smiles, "x": WAVY}
    assert "SMILES" in infer_schema(frame_table(columns)).left_out["molecule"]
    for cells, choices in [
        (smiles, {"features": ["k"]}),
        (smiles[:6], {}),
        ([f"k{i % 20}" for i in range(30)], {}),
        ([f"k{i % 120}" for i in range(600)], {}),
    ]:
        table = frame_table({"k": cells})
        infer_schema(table, **choices)
        assert "'k' is read as categories, with" in table.notices[0]


PLATE = ",1,2,3,4\n" + "".join(f"{row},0.1,0.25,0.3,0.45\n" for row in "ABC")
WELLS = "well,od\n" + "".join(f"A{i},0.{i}\n" for i in range(1, 250))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Reader,X1\n\nRead 1: 450\n{PLATE}\nRead 2: 600\n{PLATE}", "plates .at lines 4 and 10"),
        (f"450 nm\n{WELLS}600 nm\n{WELLS}", "line 253: 'od' begins another block"),
        ("a,b,c\n" + lines(",") * 2 + "\nu,v\n1,2\n", "line 11: 'u' begins another block"),
    ],
    ids=["plates", "long blocks", "unlike blocks"],
)
def test_several_blocks_are_named_as_the_cause(opened, book, text, message):
    with pytest.raises(InputError, match=message):
        read(opened(text))
    with pytest.raises(InputError, match=message.replace("line", "row")):
        read(book(line.split(",") for line in text.splitlines()))


def test_labels_in_per_cent(opened):
    (batch,) = opened("id,y\na,85%\nb,7.5 %\nc,\n").batches()
    assert_array_equal(batch.numbers("y"), [0.85, 0.075, NAN])
    (batch,) = opened("id,y\na,70\nb,85%\nc,60\n").batches()
    with pytest.raises(InputError, match=r"line 3: '85%'.*has a % sign"):
        batch.numbers("y")


def test_durations_are_seconds_in_any_format(book, opened):
    spans = [dt.timedelta(hours=30), dt.time(0, 5), dt.timedelta(hours=-1)]
    seconds = [108_000, 300, -3600]
    assert_array_equal(read(book([["t"], *([span] for span in spans)]))[1][:, 0], seconds)
    for text in (
        "t\n30:00:00\n0:05:00\n-1:00:00\n",
        "t,k\n1 days 06:00:00,a\n0 days 00:05:00,a\n-1 days +23:00:00,a\n",
    ):
        assert_array_equal(read(opened(text))[1][:, 0], seconds)


def test_dates_far_from_today(book, tmp_path):
    dates = [dt.datetime(1850, 3, 4), dt.datetime(1899, 12, 1, 6), dt.datetime(9999, 12, 31)]
    days = [[(date - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)] for date in dates]
    assert_array_equal(read(book([["d"], *([date] for date in dates)]))[1], days)
    path = tmp_path / "spark.parquet"
    parquet.write_table(
        pa.table({"d": dates}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert_array_equal(read(open_table(path))[1], days)
    marked = open_table(path, ReadOptions(missing=("9999-12-31",)))
    assert_array_equal(read(marked)[1], [*days[:2], [NAN]])


@pytest.mark.parametrize("place", ["XFD3", "B5000", "AZ50000", "XFD20000"])
def test_a_stray_cell_is_named_and_never_read_as_a_grid(book, monkeypatch, place):
    sizes, grid = [], worksheets._grid
    monkeypatch.setattr(
        worksheets, "_grid", lambda rows: grid(sizes.append(len(row)) or row for row in rows)
    )
    table = book([NAMES, *ROWS], **{place: 7})
    assert table.columns == NAMES
    assert_array_equal(read(table)[1], ROWS)
    assert f"row {place.lstrip('ABDFXZ')} has a stray cell, '7'" in table.notices[0]
    assert sum(sizes) < 100_000


def test_blank_lines_are_named_as_the_cause(tmp_path, monkeypatch):
    path = tmp_path / "pool.csv.gz"
    path.write_bytes(gzip.compress(b"\n" * 100_000))
    with pytest.raises(InputError, match="first 10,000 lines are blank"):
        open_table(path)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(delimited, "_MOST_BLANK_LINES", 50_000)
    path.write_bytes(gzip.compress(b"x,y\n1,2\n" + b"\n" * 100_000))
    with pytest.raises(InputError, match="over 50,000 blank lines"):
        read(open_table(path))
    path.write_bytes(gzip.compress(b"\n" * 900 + b"x,y\n1,2\n" + b"\n" * 20_000 + b"3,4\n"))
    assert_array_equal(read(open_table(path))[1], [[1, 2], [3, 4]])
