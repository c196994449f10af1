import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelwise.numerics.errors import InputError
from labelwise.storage.records import DamagedError
from labelwise.storage.study.ledger import Entry, Ledger

labels = st.builds(
    Entry,
    kind=st.just("label"),
    row=st.integers(0, 5),
    row_id=st.text(max_size=6),
    source=st.just("test"),
    values=st.dictionaries(
        st.sampled_from(["y", "z\n", "ü"]),
        st.floats(allow_nan=False, allow_infinity=False),
        min_size=1,
    ),
)
failures = st.builds(
    Entry,
    kind=st.just("failed"),
    row=st.integers(0, 5),
    row_id=st.just("x"),
    source=st.just("test"),
    error=st.text(),
)
histories = st.lists(labels | failures, min_size=1, max_size=8)


def label(row, value=1.0):
    return Entry(kind="label", row=row, row_id=str(row), source="test", values={"y": value})


@settings(max_examples=50)
@given(histories)
def test_every_entry_is_kept_and_the_last_value_counts(entries):
    with tempfile.TemporaryDirectory() as folder:
        path, latest = Path(folder, "ledger.jsonl"), {}
        writers = [Ledger(path), Ledger(path)]
        for turn, entry in enumerate(entries):
            writers[turn % 2].append([entry])
            if entry.values:
                latest.setdefault(entry.row, {}).update(entry.values)
        for ledger in (*writers, Ledger(path)):
            assert ledger.read().entries == entries
            assert ledger.read().values == latest


@settings(max_examples=60)
@given(histories, st.floats(0, 1))
def test_a_write_cut_at_any_byte_loses_only_itself(entries, share):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ledger.jsonl")
        Ledger(path).append(entries)
        whole = path.read_bytes()
        cut = int(share * len(whole))
        path.write_bytes(whole[:cut])
        survivors, later = entries[: whole[: cut + 1].count(b"\n")], label(9)
        assert Ledger(path).read().entries == survivors
        Ledger(path).append([later])
        assert Ledger(path).read().entries == [*survivors, later]


def test_an_altered_line_is_named_and_left_alone(tmp_path):
    path = tmp_path / "ledger.jsonl"
    Ledger(path).append([label(0, 1.25), label(1, 2.25), label(2, 3.25)])
    altered = path.read_bytes().replace(b"2.25", b"2.75")
    path.write_bytes(altered)
    with pytest.raises(DamagedError, match="line 2"):
        Ledger(path).append([label(3)])
    assert path.read_bytes() == altered


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "ledger.jsonl"
    path.write_text(json.dumps({"format": 99, "crc32": 0}) + "\n")
    with pytest.raises(InputError, match="newer labelwise"):
        Ledger(path).read()


def test_processes_append_at_once(tmp_path):
    program = (
        "import sys, pathlib; from labelwise.storage.study.ledger import *\n"
        "ledger = Ledger(pathlib.Path(sys.argv[1]))\n"
        "for row in range(int(sys.argv[2]), 300, 3):\n"
        "    ledger.append([Entry(kind='label', row=row, row_id='', source='', values={'y': row})])"
    )
    path = tmp_path / "ledger.jsonl"
    writers = [subprocess.Popen([sys.executable, "-c", program, path, str(n)]) for n in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert Ledger(path).read().values == {row: {"y": row} for row in range(300)}
