"""Studies of classes and curves, from each source of labels to their predictions."""

import numpy as np
import pandas as pd
import pytest
from support import make_pool, run_study, save

import labelwise
from labelwise import InputError, LabelwiseError
from labelwise.storage.kinds import Classes, Curve, Number
from labelwise.storage.study.folder import Study
from labelwise.tasks.labels.calls.answers import CallFailed, labels_from_answer, labels_from_output
from labelwise.tasks.labels.calls.attempts import Tail

CLASSES = ["pass", "Hair crack", "dent"]
X = make_pool(rows=300)[["a", "b"]]
TIME = np.arange(30) / 5
SIMULATOR = """
import numpy as np

def verdict(a, b):
    return np.array(["PASS", " hair  crack", "Dent"])[np.digitize(a + b / 2, [0, 1])]

def ring(a, b):
    return np.exp(-np.arange(30) / 15) * np.cos((3 + b / 2) * np.arange(30) / 5) * (4 + a)
"""
PRINT_VERDICT = """awk 'BEGIN {{ s = {a} + {b} / 2
    print s < 0 ? "PASS" : s < 1 ? "hair crack" : "Dent" }}'"""
WRITE_RING = """awk 'BEGIN {{ print "time ring" > "out"; for (i = 0; i < 30; i++)
    print i / 5, exp(-i / 15) * cos((3 + {b} / 2) * i / 5) * (4 + {a}) > "out" }}'"""
VERDICTS = np.array(CLASSES)[np.digitize(X["a"] + X["b"] / 2, [0, 1])]
RINGS = np.exp(-TIME / 3) * np.cos(np.outer(3 + X["b"] / 2, TIME)) * (4 + X[["a"]].to_numpy())
VERDICT, RING = Classes(("ok", "Hair crack", "[0, 5)")), Curve()


@pytest.fixture
def study(tmp_path):
    """Beside it lie a pool, a table of its labels, and a simulator."""
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    save(X, tmp_path / "pool.csv")
    points = pd.DataFrame(RINGS, columns=[f"ring_{t:g}s" for t in TIME])
    save(points.assign(verdict=np.char.upper(VERDICTS)), tmp_path / "labels.csv")
    return tmp_path / "study"


def fill_in(study, **labels):
    sheet = pd.read_csv(study / "to-label.csv")
    filled = {name: values[sheet["row_id"]] for name, values in labels.items()}
    sheet.assign(**filled).to_csv(study / "to-label.csv", index=False)


def ledger(study, target):
    return {row: each[target] for row, each in Study(study).ledger.read().values.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [{}, {"labels": "labels.csv"}, {"command": PRINT_VERDICT}, {"oracle": "simulator:verdict"}],
    ids=["sheet", "lookup", "command", "oracle"],
)
def test_classes_are_suggested_then_listed_then_added_to(study, source):
    options = {"pool": "pool.csv", "target": "verdict", "budget": 24, "rounds": 1, **source}
    if not source:
        run_study(study, **options)
        fill_in(study, verdict=np.char.upper(VERDICTS))
    with pytest.raises(LabelwiseError, match="list them with --classes"):
        run_study(study, **options)
    with pytest.raises(InputError, match=r"(?i)(line|row) \d+.*'dent'.* not one of the classes"):
        run_study(study, classes=CLASSES[:2])
    status = run_study(study, classes=CLASSES)
    labels = ledger(study, "verdict")
    assert (status.state, status.labels.failed) == ("done", 0) and len(labels) >= 24
    assert list(labels.values()) == VERDICTS[list(labels)].tolist()
    assert np.mean(labelwise.load(study).predict(X) == VERDICTS) > 0.8
    with pytest.raises(InputError, match="labelled 'dent', which --classes no longer lists"):
        run_study(study, classes=CLASSES[:2])


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        {"labels": "labels.csv"},
        {"command": WRITE_RING, "read": "ring=out"},
        {"oracle": "simulator:ring"},
    ],
    ids=["columns", "file", "oracle"],
)
def test_curves_from_each_source(study, source):
    run_study(study, pool="pool.csv", curve="ring", budget=16, rounds=1, **source)
    labels = ledger(study, "ring")
    assert np.array(list(labels.values())) == pytest.approx(RINGS[list(labels)], abs=1e-4)
    assert np.std(labelwise.load(study).predict(X) - RINGS) < 0.1 * RINGS.std(axis=0).mean()


@pytest.mark.parametrize(
    ("kinds", "output", "labels"),
    [
        ([VERDICT], "solving\n hair  CRACK\n", ["Hair crack"]),
        ([VERDICT], "[0, 5)", ["[0, 5)"]),
        ([VERDICT], '{"t0": "OK"}', ["ok"]),
        ([VERDICT], "NaN", "no finite label"),
        ([Number(), VERDICT], "1.5D1, hair crack", [15, "Hair crack"]),
        ([VERDICT, Number()], "ok  2", ["ok", 2]),
        ([VERDICT, Number()], "ok", "holds 1 values where 2"),
        ([RING], "t v\n0 1\n1 2\ndone\n", [[1, 2]]),
        ([RING], "1.000001\n" * 10**5, "too long a curve"),
        ([RING], "log\n" * 10**5 + "1\n2\n3\n", [[1, 2, 3]]),
        ([RING, VERDICT], '{"t1": "ok", "t0": [1, 2]}', [[1, 2], "ok"]),
        ([RING, Number()], "[[1, 2], 3]", [[1, 2], 3]),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_a_program_prints(kinds, output, labels):
    tail, kinds = Tail(), {f"t{place}": kind for place, kind in enumerate(kinds)}
    tail.add(output.encode())
    if isinstance(labels, str):
        with pytest.raises(CallFailed, match=labels):
            labels_from_output(tail.text(), kinds)
    else:
        assert list(labels_from_output(tail.text(), kinds).values()) == labels


def test_an_oracle_of_positions_wraps_its_one_row():
    assert labels_from_answer(np.array([True]), {"y": Classes((0, 1))}) == {"y": "1"}
    assert labels_from_answer(np.array([[1, 2]]), {"y": RING}) == {"y": [1, 2]}
    both = labels_from_answer([(np.array([1, 2]), "ok")], {"y": RING, "v": VERDICT})
    assert both == {"y": [1, 2], "v": "ok"}
