"""What every kind of target promises, and what each reads."""

import json

import numpy as np
import pandas as pd
import pytest

from labelwise import InputError
from labelwise.storage.kinds import (
    KINDS,
    Classes,
    Curve,
    LabelError,
    Number,
    kinds_from_json,
    kinds_to_json,
)
from labelwise.storage.study.options import updated
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import frame_table, open_table
from labelwise.storage.tables.targets import filled, label_columns, point_positions, read_labels

# The kind, a label, that label as typed, another label, and a text that is none.
CASES = {
    "number": (Number(), 2.5, " 2.50 ", 3.0, "two"),
    "class": (Classes(("pass", "Hair crack")), "Hair crack", " hair  CRACK", "pass", "dent"),
    "curve": (Curve(), [1.0, 2.5, -3.0], "[1, 2.5, -3]", [1.0, 2.5, 3.0], "1 x 3"),
}


@pytest.mark.parametrize("name", KINDS)
def test_contract(name, tmp_path):
    kind, label, typed, other, wrong = CASES[name]
    for given in (label, typed, json.loads(json.dumps(label)), np.array(label)):
        assert kind.parse(given) == label
    assert kind.from_output(f"starting\n{typed}\n\n") == kind.from_matches([typed]) == label
    assert [kind.parse(gap) for gap in (None, "", " ", np.nan, pd.NA)] == [None] * 5
    assert kind.as_number(label) != kind.as_number(other)
    assert kinds_from_json(json.loads(json.dumps(kinds_to_json({"y": kind})))) == {"y": kind}
    with pytest.raises(LabelError):
        kind.parse(wrong)

    path = tmp_path / "labels.csv"
    pd.DataFrame({"x": range(3), "y": [typed, "", "NA"]}).to_csv(path, index=False)
    (batch,) = open_table(path).batches()
    assert read_labels(batch, "y", kind, np.arange(3)) == [label, None, None]
    assert filled(batch, "y", kind).tolist() == [True, False, False]
    pd.DataFrame({"x": range(3), "y": [typed, typed, wrong]}).to_csv(path, index=False)
    with pytest.raises(InputError, match=f"line 4: '{wrong}' in column 'y'"):
        read_labels(next(open_table(path).batches()), "y", kind, np.arange(3))


@pytest.mark.parametrize(
    ("classes", "given", "label"),
    [
        ((0, 1), 1.0, "1"),
        ((0, 1), "1.0", "1"),
        ((0, 1), np.True_, "1"),
        ((False, True), "TRUE", "true"),
        (("card_lost", "other"), "Card lost", "card_lost"),
        (("+", "-"), "'-", "-"),
        (("none", "some"), "None", "none"),
    ],
)
def test_spellings_of_a_class(classes, given, label):
    assert Classes(classes).parse(given) == label


@pytest.mark.parametrize(
    "output",
    [
        "step 7\n1\n2\n4\n",
        "time v\n0.0 1\n0.1 2\n0.2 4\ndone\n",
        "3\n0,1\n1,2\n2,4\n",
        "12\n1 2 4\n",
        "1,0; 2,0; 4,0",
        "[1. 2.\n 4.]\n",
    ],
)
def test_a_curve_in_a_programs_output(output):
    assert Curve().from_output(output) == [1, 2, 4]


def test_a_curve_in_a_row_of_columns():
    names = ["abs_400nm", "abs_1000nm", "abs_500nm", "abs_450.5nm", "absent", "x1", "7", "8"]
    table = frame_table(pd.DataFrame([range(8)], columns=names))
    columns = label_columns(table, "abs", Curve())
    assert point_positions(columns) == [400, 450.5, 500, 1000]
    assert read_labels(next(table.batches()), "abs", Curve(), np.arange(1)) == [[0, 3, 2, 1]]
    assert label_columns(table, "x", Curve()) == []
    assert label_columns(table, "y", Curve("7..8")) == ["7", "8"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"target": "y", "classes": ["a, b"]}, {"y": Classes(("a", "b"))}),
        ({"target": "y", "classes": "<=50K,>50K"}, {"y": Classes(("<=50K", ">50K"))}),
        ({"target": "y", "classes": ["a, big", "b, big"]}, {"y": Classes(("a, big", "b, big"))}),
        ({"target": "y", "classes": np.array(["0", "1"])}, {"y": Classes(("0", "1"))}),
        ({"classes": ["v=0,1", "w=a,b"]}, {"v": Classes((0, 1)), "w": Classes(("a", "b"))}),
        ({"curve": "s=t*"}, {"s": Curve("t*")}),
        (
            {"target": ["y", "v"], "classes": "a,b", "maximize": "y"},
            {"y": Number(), "v": Classes(("a", "b"))},
        ),
    ],
)
def test_settings_give_each_target_its_kind(options, expected):
    settings = updated(None, options)
    assert settings.kinds == expected
    assert Settings.model_validate_json(settings.model_dump_json()).kinds == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "a,b", "maximize": "y"}, "need a number, and 'y' is a class"),
        ({"curve": "y", "find": "y > 1"}, "need a number, and 'y' is a curve"),
        ({"classes": "a,b", "log": "y"}, "--log are for a number"),
        ({"classes": "a,b", "bounds": "0..1"}, "--log are for a number"),
        ({"classes": "a,b", "epsilon": 0.1}, "--epsilon is for a numeric target"),
        ({"classes": "a,b", "family": "network"}, "--family network is for"),
        ({"classes": "a"}, "Give 2 to"),
        ({"classes": "a,A"}, "are one class"),
        ({"classes": "a,,b"}, "empty class"),
        ({"classes": "z=a,b"}, "'z', which is no target"),
        ({"classes": "a,b", "curve": "y"}, "not both"),
        ({"classes": "a,b", "target": ["y", "z"]}, "--classes 'z=a,b'"),
    ],
)
def test_options_that_make_no_sense_with_a_kind_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        updated(None, {"target": "y", **options})
