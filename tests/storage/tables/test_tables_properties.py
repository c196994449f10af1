"""Random tables, saved by the csv module in random styles, read back exactly."""

import contextlib
import csv
import io
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import ReadOptions, infer_schema, open_table, to_raw
from labelwise.storage.tables.formats import delimited
from labelwise.storage.tables.values.numerals import cast_plain, parse_number

pytestmark = pytest.mark.slow

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
numbers = st.floats(allow_nan=False, allow_infinity=False)
awkward_text = st.text('ab é€,;\t"\n#', max_size=6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "pool.csv"


@settings(seeded, max_examples=60)
@given(
    rows=st.lists(
        st.tuples(numbers, st.none() | numbers, awkward_text, st.booleans()), max_size=12
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.booleans(),
    block_bytes=st.sampled_from([7, 64, 1 << 20]),
)
def test_cells_values_and_lines_survive_any_style(
    path, rows, separator, decimal, encoding, line_end, quoting, title, block_bytes
):
    rows = [(0.5, 0.25, "a", False), *rows]
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["Trial 7"], []] if title else [])
    writer.writerow(["x", "y", "note"])
    lines = []
    for x, y, note, gap in rows:
        writer.writerows([[]] if gap else [])
        lines.append(out.getvalue().count("\n") + 1)
        spelled = ["" if value is None else repr(value).replace(".", decimal) for value in (x, y)]
        writer.writerow([*spelled, note])
    path.write_bytes(out.getvalue().encode(encoding))

    with mock.patch.object(delimited, "BLOCK_BYTES", block_bytes):
        batches = list(open_table(path).batches())
        read = np.vstack([np.column_stack([b.numbers("x"), b.numbers("y")]) for b in batches])
    assert_array_equal(read, np.array([row[:2] for row in rows], float))
    assert [cell for b in batches for cell in b.text("note").to_pylist()] == [r[2] for r in rows]
    places = [batch.where(i) for batch in batches for i in range(len(batch))]
    assert places == [f"pool.csv line {line}" for line in lines]


@seeded
@given(
    cents=st.integers(-(10**12), 10**12),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
)
def test_grouped_numbers_keep_their_value(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(written, marks[1]) == cents / 100


@settings(seeded, max_examples=300)
@given(cell=st.text("0123.,-+e ", min_size=1, max_size=7), mark=st.sampled_from(".,"))
def test_the_fast_and_the_careful_parser_agree(cell, mark):
    fast = cast_plain(pa.array([cell]), mark)
    careful = parse_number(cell, mark)
    if fast is not None and not np.isnan(fast[0]):
        assert fast[0] == careful


@settings(seeded, max_examples=150)
@given(
    pieces=st.lists(
        st.sampled_from([*',,;\t\n\n\n\r "#-%\x00é', "1", "2.5", "3,5", "ab", "NA", "1/2/2024"]),
        max_size=30,
    ),
    header=st.sampled_from([None, True, False]),
)
def test_any_text_gives_finite_numbers_or_a_message(path, pieces, header):
    path.write_bytes("".join(pieces).encode())
    with contextlib.suppress(InputError):
        table = open_table(path, ReadOptions(header=header))
        schema = infer_schema(table)
        for batch in table.batches():
            raw = to_raw(schema, batch, grow=True)
            assert raw.shape == (len(batch), len(schema.columns))
            assert not np.isinf(raw).any()
