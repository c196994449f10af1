"""Which columns become inputs, and how later tables are matched to them."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import (
    Schema,
    frame_table,
    infer_schema,
    inference,
    open_table,
    to_raw,
)
from labelwise.storage.tables.values.options import MAX_LEVELS

NAN = np.nan
ROWS = range(40)


def raw(schema, table, *, grow):
    return np.vstack([to_raw(schema, batch, grow=grow) for batch in table.batches()])


@pytest.fixture
def csv_table(tmp_path):
    def make(text):
        path = tmp_path / f"table{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(text, encoding="utf-8")
        return open_table(path)

    return make


def column_of(csv_table, name, values):
    return csv_table(f"{name},other\n" + "".join(f"{value},0.5\n" for value in values))


@pytest.mark.parametrize(
    ("name", "values", "verdict"),
    [
        ("id", ROWS, "identifier"),
        ("", ROWS, "identifier"),
        ("Run", [i + 1 for i in ROWS], "identifier"),
        ("sampleID", [i * 37 % 1009 for i in ROWS], "identifier"),
        ("part", [f"{i:05d}" for i in ROWS], "identifier"),
        ("part", [f"S-{i}" for i in ROWS], "identifier"),
        ("note", [f"seen by team {i // 4 * 3 + i % 3} last week" for i in ROWS], "free text"),
        ("blank", ["" for _ in ROWS], "empty"),
        ("temperature", ROWS, "number"),
        ("grid", ROWS, "number"),
        ("index", [i * 37 % 1009 for i in ROWS], "number"),
        ("month", [f"{i % 12 + 1:02d}" for i in ROWS], "number"),
        ("price", [f"${i}.50" for i in ROWS], "number"),
        ("zip", [f"0210{i % 3}" for i in ROWS], "category"),
        ("machine_id", [f"m{i % 3}" for i in ROWS], "category"),
        ("doors", [("2", "4", "5more")[i % 3] for i in ROWS], "category"),
        ("version", [f"1.2.{10 + i % 3}" for i in ROWS], "category"),
        ("made", [f"{i % 28 + 1} Jan 2024" for i in ROWS], "date"),
    ],
)
def test_kinds_and_reasons_for_leaving_out(csv_table, name, values, verdict):
    table = column_of(csv_table, name, values)
    schema = infer_schema(table)
    kinds = {column.name: column.kind for column in schema.columns}
    assert verdict in (kinds | schema.left_out)[table.columns[0]]


def test_the_user_overrules_the_kinds(csv_table):
    table = csv_table("id,code,g,y\n" + "".join(f"{i},{i:05d},{i % 3},1\n" for i in ROWS))
    schema = infer_schema(
        table, features=["G", "id", "code", "y"], exclude=["y"], categorical=["g"], numeric=["code"]
    )
    kinds = [(column.name, column.kind) for column in schema.columns]
    assert kinds == [("g", "category"), ("id", "number"), ("code", "number")]
    with pytest.raises(InputError, match="no column to learn from"):
        infer_schema(table, exclude=["g", "y"])


@pytest.mark.parametrize("row", [0, 17, 12_000])
@pytest.mark.parametrize("levels", [2, 1000])
def test_one_stray_word_is_named_wherever_it_is(csv_table, row, levels):
    values = ["oops" if i == row else i % levels for i in range(12_001)]
    table = column_of(csv_table, "x", values)
    with pytest.raises(InputError, match=f"line {row + 2}: 'oops' in column 'x'"):
        raw(infer_schema(table), table, grow=True)


def test_a_column_that_starts_empty_is_followed(csv_table):
    schema = infer_schema(column_of(csv_table, "x", [""] * 12_000 + ["u", "v", "u"]))
    assert schema.columns[0].kind == "category"


def test_a_column_that_starts_too_late_gets_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "SEARCH_CELLS", 1000)
    (tmp_path / "1.csv").write_text("x,other\n" + ",1\n" * 12_000)
    (tmp_path / "2.csv").write_text("x,other\n5,1\n")
    table = open_table(tmp_path)
    with pytest.raises(InputError, match=r"2\.csv line 2.*--numeric 'x'"):
        raw(infer_schema(table), table, grow=True)
    assert raw(infer_schema(table, numeric=["x"]), table, grow=True)[-1, 0] == 5


@pytest.mark.parametrize(
    ("cell", "days"),
    [
        ("1970-02-13", 43),
        ("1970/2/13", 43),
        ("13.02.1970", 43),
        ("2/13/70", 43),
        ("2/13/00", 11_000),
        ("13-Feb-70", 43),
        ('"February 13th, 1970"', 43),
        ("1970-02-13T06:00:00+03:00", 43.125),
        ("13/02/1970 06:00 +0300", 43.125),
        ("2/13/1970 12:00 AM", 43),
        ("2/13/1970 6:00:00 PM", 43.75),
        ("18:00:00", 0.75),
    ],
)
def test_dates_become_days(csv_table, cell, days):
    table = column_of(csv_table, "when", [cell, "NA"])
    assert_allclose(raw(infer_schema(table), table, grow=True)[:, 0], [days, NAN])


def test_a_schema_reads_a_table_of_another_format(csv_table):
    frame = pd.DataFrame(
        {
            "x": [0.5, None],
            "ok": [True, False],
            "size": pd.Categorical([1.0, 2.5]),
            "made": [dt.datetime(1970, 1, 14), None],
        }
    )
    schema = infer_schema(frame_table(frame))
    first = raw(schema, frame_table(frame), grow=True)
    assert_array_equal(first, [[0.5, 0, 0, 13], [NAN, 1, 1, NAN]])
    assert first.flags.c_contiguous
    restored = Schema.model_validate_json(schema.model_dump_json())
    later = csv_table(
        "made;SIZE;new;ok;x\n14.01.1970;1,0;a;TRUE;0,5\n;2,50;b; False;\n;7;c;maybe;1\n"
    )
    assert_array_equal(raw(restored, later, grow=False), [*first, [1, -1, -1, NAN]])
    assert restored == schema


def test_a_code_without_its_zeros_finds_its_level_only_if_there_is_one(csv_table):
    pool = csv_table("k\n007\n008\n0008\n")
    schema = infer_schema(pool, categorical=["k"])
    raw(schema, pool, grow=True)
    assert_array_equal(raw(schema, csv_table("k\n7\n8\n"), grow=False), [[0], [-1]])


def test_the_pools_date_order_breaks_ties_only(csv_table):
    pool = csv_table("d\n13/01/1970\n01/02/1970\n")
    schema = infer_schema(pool)
    assert raw(schema, csv_table("d\n01/02/1970\n"), grow=False)[0, 0] == 31
    assert raw(schema, csv_table("d\n01/02/1970\n01/13/1970\n"), grow=False)[0, 0] == 1


def test_all_missing_columns_are_named_at_once(csv_table):
    schema = infer_schema(csv_table("a,b,c\n1,2,3\n"))
    with pytest.raises(InputError, match="lacks the columns 'a', 'c'"):
        raw(schema, csv_table("b\n1\n"), grow=False)


def test_units_are_read_and_must_not_change(csv_table):
    pool = csv_table("load,share\n1.5 kg,12%\n2 kg,50%\n3 kg,1%\n")
    schema = infer_schema(pool)
    assert_array_equal(raw(schema, pool, grow=True), [[1.5, 0.12], [2, 0.5], [3, 0.01]])
    with pytest.raises(InputError, match="is in g, but was in kg"):
        raw(schema, csv_table("load,share\n1500 g,12%\n"), grow=False)


def test_none_is_a_level_and_na_is_not(csv_table):
    table = column_of(csv_table, "coat", ["None", "NA", "Na", " None "])
    assert_array_equal(raw(infer_schema(table), table, grow=True)[:, 0], [0, NAN, 1, 0])


def test_too_many_categories_are_refused():
    table = frame_table({"k": [f"k{i}" for i in range(MAX_LEVELS + 1)]})
    with pytest.raises(InputError, match="limit of 10,000 categories"):
        raw(infer_schema(table, features=["k"]), table, grow=True)
