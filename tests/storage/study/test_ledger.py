import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelwise.numerics.errors import InputError
from labelwise.numerics.features.censoring import Censored
from labelwise.storage import records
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
@pytest.mark.slow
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
@pytest.mark.slow
def test_a_write_cut_at_any_byte_loses_only_itself(entries, share):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ledger.jsonl")
        Ledger(path).append(entries)
        whole = path.read_bytes()
        cut = int(share * len(whole))
        path.write_bytes(whole[:cut])
        Ledger(path).tally.path.unlink()  # it is written only after the entries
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


@pytest.mark.slow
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


def test_replicates_bounds_classes_curves_and_withdrawals_are_read_back(tmp_path):
    about = {"row": 3, "row_id": "3", "source": "test"}
    Ledger(tmp_path / "ledger.jsonl").append(
        [
            Entry.label({"y": 1.0, "grade": "1", "trace": [0.5, 2.0]}, **about),
            Entry.label({"y": 9.0}, replicate=2, inputs={"heat": 83.0}, **about),
            Entry.label({"y": 2.0}, replicate=2, **about),
            Entry.label({"y": Censored(">", 6.0)}, replicate=3, **about),
            Entry.label({"y": 50.0}, replicate=4, **about),
            Entry(kind="withdrawn", replicate=4, note="spilt", by="Ann", **about),
        ]
    )
    ledger = Ledger(tmp_path / "ledger.jsonl")
    before = ledger.read().snapshot()
    ledger.append([Entry(kind="withdrawn", **about)])
    assert (ledger.read().values, ledger.read().standing(3)) == ({}, {})
    assert before.values == {3: {"y": 3.0, "grade": "1", "trace": [0.5, 2.0]}}
    assert [each.labels["y"] for each in before.standing(3).values()] == [1, 2, Censored(">", 6)]
    assert before.standing(3)[2].inputs == {"heat": 83.0}
    assert (before.notes[3].note, before.notes[3].by) == ("spilt", "Ann")
    lines = [json.loads(line) for line in ledger.path.read_text().splitlines()]
    assert all(line.keys() >= {"kind", "row", "values"} for line in lines)
    assert (lines[3]["values"], lines[3]["censored"]) == ({"y": 6.0}, {"y": ">"})


@pytest.mark.parametrize("kept", [None, 0, 2])
def test_a_deleted_or_shortened_ledger_is_noticed(tmp_path, kept):
    path = tmp_path / "ledger.jsonl"
    (writer := Ledger(path)).append([label(0), label(1), label(2)])
    lines = path.read_bytes().splitlines(keepends=True)
    path.unlink() if kept is None else path.write_bytes(b"".join(lines[:kept]))
    for ledger in (writer, Ledger(path)):
        with pytest.raises(DamagedError, match="labels have been lost"):
            ledger.append([label(3)])
    (tmp_path / "ledger.count").unlink()
    assert len(Ledger(path).read().entries) == (kept or 0)


def test_macos_is_asked_for_a_full_sync(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(records.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(records.fcntl, "fcntl", lambda _, command: calls.append(command))
    Ledger(tmp_path / "ledger.jsonl").append([label(0)])
    assert calls == [51, 51], "the ledger, and the folder that holds it"
