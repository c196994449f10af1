"""Whatever people do in whatever order, each label stays on its row, or the run stops and says why.

A label encodes the row that it was measured for, and that row is known by its inputs alone, as it
is in a lab. Its version counts the corrections.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from lab_bench import POOL, Bench
from support import save

from labelwise import InputError
from labelwise.cli import intake

FRAME = POOL.assign(name=[f"S{n}" for n in POOL["sample"]])
POSITION = {dose: row for row, dose in enumerate(FRAME["dose"])}
OPTIONS = [
    {"id": "sample"},
    {"id": "name"},
    {"id": ""},
    {"sheet": "reversed"},
    {"seed": 1},
    {"budget": 8},
    {"budget": 24},
    {"features": ["dose", "heat"]},
    {"show": ["dose"]},
]
picks = st.integers(0, 50)


class Killed(BaseException):
    pass


@contextmanager
def killed_at(count):
    """Stop dead before a sync or a rename, and let none of the handlers write anything."""
    left = [count]

    def fatal(call):
        def guarded(*arguments, **keywords):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return call(*arguments, **keywords)

        return guarded

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in ((os, "fsync"), (Path, "replace"), (Path, "rename")):
            patch.setattr(owner, name, fatal(getattr(owner, name)))
        yield


class Lab(RuleBasedStateMachine):
    template: Path

    def __init__(self):
        super().__init__()
        self.bench = Bench(Path(tempfile.mkdtemp(), "lab"))
        shutil.copytree(self.template, self.bench.folder)
        self.study = self.bench.study
        self.bench.run(pool="pool.xlsx")
        # By row: the version that was given last, and the id that it was given under.
        self.versions, self.ids, self.known, self.files = {}, {}, [], []
        self.sheets, self.entries = [self.bench.sheet()], []

    def teardown(self):
        self.run({}, None)
        shutil.rmtree(self.bench.folder.parent)

    def measured(self, line):
        row = POSITION[float(line["dose"])]
        self.ids.setdefault(row, line["row_id"])
        return row + self.versions.setdefault(row, 0) / 100

    def settle(self):
        """Run with options that are known to be sound."""
        try:
            self.bench.run()
        except InputError as error:  # a kill has left the options that would have been refused
            assert "Nothing was changed" in str(error)
            self.bench.run(id=self.id_column, sheet="first")
        if self.study.sheet_path.exists():
            self.sheets.append(self.bench.sheet())

    @property
    def id_column(self):
        return (
            "name" if '"id_column": "name"' in (self.study.path / "pool.json").read_text() else ""
        )

    def on_record(self, pick):
        self.settle()
        rows = sorted(self.versions)
        return rows[pick % len(rows)]

    @precondition(lambda self: self.study.sheet_path.exists())
    @rule(pick=picks, shuffle=st.booleans())
    def fill_in_the_sheet(self, pick, shuffle):
        sheet = self.bench.sheet()
        for place in sheet.index[sheet["y"] == ""][pick % 3 :: 3]:
            sheet.loc[place, "y"] = str(self.measured(sheet.loc[place]))
        save(sheet.sample(frac=1, random_state=pick) if shuffle else sheet, self.study.sheet_path)

    @rule(pick=picks, with_inputs=st.booleans())
    def send_back_an_earlier_sheet(self, pick, with_inputs):
        self.settle()
        sheet = self.sheets[pick % len(self.sheets)][pick % 4 :: 4]
        sheet = sheet.assign(y=[self.measured(line) for _, line in sheet.iterrows()])
        path = self.bench.folder / f"sent-{len(self.files)}.csv"
        self.files.append(save(sheet if with_inputs else sheet[["row_id", "y"]], path))
        intake.change_labels(self.study.path, [path], [], {}, "add")

    @precondition(lambda self: self.files)
    @rule(pick=picks)
    def send_a_file_again(self, pick):
        self.settle()
        try:
            intake.change_labels(
                self.study.path, [self.files[pick % len(self.files)]], [], {}, "add"
            )
        except InputError as error:
            assert "in conflict" in str(error)

    @precondition(lambda self: self.versions)
    @rule(pick=picks, withdraw=st.booleans())
    def correct(self, pick, withdraw):
        row = self.on_record(pick)
        if withdraw:
            self.bench.label(withdraw=[self.ids[row]])
            self.settle()
        self.versions[row] += 1
        line = f"{self.ids[row]},{row + self.versions[row] / 100}"
        self.bench.label(line, mode="add" if withdraw else "correct", name="corrections.csv")

    @precondition(lambda self: self.versions)
    @rule(pick=picks)
    def edit_the_known_file(self, pick):
        row = self.on_record(pick)
        if row not in [each for each, _ in self.known]:
            self.known.append((row, row + self.versions[row] / 100))
        rows, labels = zip(*self.known, strict=True)
        save(FRAME.iloc[list(rows), 1:4].assign(y=labels), self.bench.folder / "known.csv")
        self.bench.run(known="known.csv")

    @rule()
    def swap_the_pool_and_put_it_back(self):
        self.settle()
        write_pool(self.bench.folder, FRAME[::-1])
        with pytest.raises(InputError, match="pool has changed"):
            self.bench.run()
        shutil.copy(self.template / "pool.xlsx", self.bench.folder)

    @rule(options=st.sampled_from(OPTIONS), kill=st.none() | st.integers(0, 30))
    def run(self, options, kill):
        with killed_at(10**9 if kill is None else kill):
            try:
                self.bench.run(**options)
            except InputError as error:
                assert "Nothing was changed" in str(error)
        self.settle()
        values = self.study.ledger.read().values
        assert values == {row: {"y": row + n / 100} for row, n in self.versions.items()}

    @invariant()
    def no_label_is_lost_or_on_another_row(self):
        entries = list(self.bench.study.ledger.read().entries)
        assert entries[: len(self.entries)] == self.entries
        assert all(int(entry.values["y"]) == entry.row for entry in entries if entry.values)
        self.entries = entries


def write_pool(folder, first):
    with pd.ExcelWriter(folder / "pool.xlsx") as book:
        first.to_excel(book, sheet_name="first", index=False)
        FRAME[::-1].to_excel(book, sheet_name="reversed", index=False)


@pytest.mark.slow
def test_any_sequence_leaves_every_label_on_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "refresh_report", lambda *_: None)
    monkeypatch.setattr(Lab, "template", tmp_path, raising=False)
    write_pool(tmp_path, FRAME)
    columns = {"target": "y", "ignore": ["sample", "name"], "sheet": "first"}
    Bench(tmp_path).run(pool="pool.xlsx", budget=16, family="linear", **columns)
    examples = int(os.environ.get("LABELWISE_SEQUENCES", 8))
    run_machine(
        Lab,
        settings=settings(max_examples=examples, stateful_step_count=14, phases=[Phase.generate]),
    )
