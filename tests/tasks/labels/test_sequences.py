"""Whatever people do in whatever order, each label stays on its row, or the run stops and says why.

A label encodes the row that it was measured for, and that row is known by its inputs alone, as it
is in a lab. Its version counts the corrections. Each seed shuffles one deck of actions, so that
even a single sequence holds them all. Set LABELWISE_SEQUENCES to try more seeds.
"""

import os
import random
import shutil
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from lab_bench import POOL, Bench
from support import save

from labelwise import InputError
from labelwise.cli import intake

FRAME = POOL[-40:].assign(name=lambda frame: "S" + frame["sample"].astype(str))
DOSES = FRAME["dose"].tolist()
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


@contextmanager
def unless_refused(words):
    try:
        yield
    except InputError as error:
        assert words in str(error)


class Lab:
    def __init__(self, folder, books, seed):
        self.bench, self.books, self.random = Bench(folder), books, random.Random(seed)
        self.study, self.pool = self.bench.study, shutil.copy(books / "pool.xlsx", folder)
        columns = {"target": "y", "ignore": ["sample", "name"], "sheet": "first"}
        self.bench.run(pool="pool.xlsx", budget=16, family="linear", **columns)
        # By row: the version that was given last, and the id that it was given under.
        self.versions, self.ids, self.known, self.files = {}, {}, {}, []
        self.sheets, self.entries, self.is_settled = [self.bench.sheet()], [], True

    def deck(self):
        actions = [partial(self.run, options) for options in OPTIONS]
        actions += [self.send_a_file_again, self.withdraw, self.swap_the_pool_and_put_it_back]
        actions += 2 * [self.send_back_an_earlier_sheet, self.correct, self.edit_the_known_file]
        actions += 3 * [self.fill_in_the_sheet]
        self.random.shuffle(actions)
        return [self.fill_in_the_sheet, *actions, partial(self.run, {})]

    def label(self, row):
        return row + self.versions.setdefault(row, 0) / 100

    def measured(self, line):
        row = DOSES.index(float(line["dose"]))
        self.ids.setdefault(row, line["row_id"])
        return self.label(row)

    def settle(self, **options):
        """Run to the end, and compare what would be fitted with what was measured."""
        if self.is_settled and not options:
            return
        try:
            self.bench.run(**options)
        except InputError as error:  # a kill has left the options that would have been refused
            assert "Nothing was changed" in str(error)
            by_name = '"id_column": "name"' in (self.study.path / "pool.json").read_text()
            self.bench.run(id="name" * by_name, sheet="first", **options)
        values, training = self.study.ledger.read().values, self.bench.training
        assert values == {row: {"y": self.label(row)} for row in self.versions}
        assert len(training.raw) == len(values)
        assert all(
            DOSES[int(y)] in x for x, (y,) in zip(training.raw, training.labels, strict=True)
        )
        if self.study.sheet_path.exists():
            self.sheets.append(self.bench.sheet())
        self.is_settled = True

    def on_record(self):
        """One of few rows, so that the actions meet on it."""
        self.settle()
        return self.random.choice(list(self.versions)[:2])

    def run(self, options):
        count = self.random.choice([self.random.randrange(20), 10**9])
        with killed_at(count), unless_refused("Nothing was changed"):
            self.bench.run(**options)
        self.is_settled = False
        self.settle()

    def fill_in_the_sheet(self):
        if self.study.sheet_path.exists():
            sheet, self.is_settled = self.bench.sheet(), False
            for place in sheet.index[sheet["y"] == ""][::4]:
                sheet.loc[place, "y"] = str(self.measured(sheet.loc[place]))
            save(sheet.sample(frac=1, random_state=len(self.ids)), self.study.sheet_path)

    def send(self, path, mode="add"):
        """The first try is killed."""
        with killed_at(self.random.randrange(4)):
            intake.change_labels(self.study.path, [path], [], {}, mode)
        intake.change_labels(self.study.path, [path], [], {}, mode)
        self.is_settled = False

    def send_back_an_earlier_sheet(self):
        self.settle()
        sheet = self.random.choice(self.sheets)[self.random.randrange(5) :: 5]
        sheet = sheet.assign(y=[self.measured(line) for _, line in sheet.iterrows()])
        path = self.bench.folder / f"sent-{len(self.files)}.csv"
        self.files.append(save(self.random.choice([sheet, sheet[["row_id", "y"]]]), path))
        self.send(path)

    def send_a_file_again(self):
        self.settle()
        for path in self.files[:1]:
            with unless_refused("in conflict"):
                self.send(path)

    def measure_again(self, row, mode):
        self.versions[row] += 1
        line = pd.DataFrame({"row_id": [self.ids[row]], "y": [self.label(row)]})
        self.send(save(line, self.bench.folder / "corrections.csv"), mode)

    def correct(self):
        self.measure_again(self.on_record(), "correct")

    def withdraw(self):
        row = self.on_record()
        self.bench.label(withdraw=[self.ids[row]])
        version, self.is_settled = self.versions.pop(row), False
        self.settle()
        self.versions = {row: version} | self.versions
        self.measure_again(row, "add")

    def edit_the_known_file(self):
        """It keeps the values that it was first given, whatever has been corrected since."""
        self.on_record()
        for row in list(self.versions)[: len(self.known) + 2]:
            self.known.setdefault(row, self.label(row))
        known = FRAME.iloc[list(self.known), 1:4].assign(y=list(self.known.values()))
        save(known, self.bench.folder / "known.csv")
        self.settle(known="known.csv")

    def swap_the_pool_and_put_it_back(self):
        shutil.copy(self.books / "swapped.xlsx", self.pool)
        with pytest.raises(InputError, match="pool has changed"):
            self.bench.run()
        shutil.copy(self.books / "pool.xlsx", self.pool)

    def check_the_ledger(self):
        entries = list(self.bench.study.ledger.read().entries)
        assert entries[: len(self.entries)] == self.entries
        assert all(int(entry.values["y"]) == entry.row for entry in entries if entry.values)
        self.entries = entries


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    folder = tmp_path_factory.mktemp("books")
    for name, first in {"pool.xlsx": FRAME, "swapped.xlsx": FRAME[::-1]}.items():
        with pd.ExcelWriter(folder / name) as book:
            first.to_excel(book, sheet_name="first", index=False)
            FRAME[::-1].to_excel(book, sheet_name="reversed", index=False)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LABELWISE_SEQUENCES", 2))))
def test_any_sequence_leaves_every_label_on_its_row(tmp_path, monkeypatch, books, seed):
    monkeypatch.setattr(intake, "refresh_report", lambda *_: None)
    lab = Lab(tmp_path, books, seed)
    for act in lab.deck():
        print(act)
        act()
        lab.check_the_ledger()
