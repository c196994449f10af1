"""The label sheet, as it is written and as people send it back."""

import codecs
import csv

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelwise.numerics.errors import InputError
from labelwise.numerics.features.censoring import Censored
from labelwise.storage.kinds import Classes, Curve
from labelwise.storage.tables import ReadOptions, read_sheet, write_sheet
from labelwise.storage.tables.labels import LabelRules

IDS = {**{str(row): row for row in range(20)}, "00042": 42, "=A1": 43, "-7": 44, "a b": 45}


def resolve(spellings):
    return {spelling: IDS[spelling] for spelling in spellings if spelling in IDS}


def read(path, targets=("y",), id_column=None, rules=None, **options):
    return read_sheet(
        path,
        targets=targets,
        resolve=resolve,
        id_column=id_column,
        options=ReadOptions(**options),
        rules=rules,
    )


def labels(sheet):
    """Of each row's last line."""
    return {entry.row: "skip" if entry.unlabelable else entry.values for entry in sheet.entries}


@pytest.fixture
def filled(tmp_path):
    def fill(text, *targets, encoding="utf-8", **options):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return read(tmp_path / "sheet.csv", targets or ("y",), **options)

    return fill


def test_the_sheet_is_plain_csv_without_formulas(tmp_path):
    path = tmp_path / "to-label.csv"
    rows = [{"x": "-1.5", "note": "=cmd()"}, {"x": "2", "note": "a, b"}]
    write_sheet(path, ids=["00042", "=A1"], rows=rows, columns=["x", "note"], targets=["y"])
    assert path.read_text() == "row_id,x,note,y\n00042,-1.5,'=cmd(),\n'=A1,2,\"a, b\",\n"
    assert (read(path).entries, read(path).problems) == ([], [])


def test_a_sheet_for_a_decimal_comma_pool(tmp_path):
    path = tmp_path / "to-label.csv"
    rows = [{"größe": "1,5", "y": "secret"}]
    write_sheet(path, ids=["1"], rows=rows, columns=["größe", "y"], targets=["y"], like_decimal=",")
    assert path.read_bytes() == codecs.BOM_UTF8 + "row_id;größe;y\n1;1,5;\n".encode()


def test_labels_blanks_and_skips(filled):
    sheet = filled("row_id,y\n0,0\n1,−3.5\n2,1e-9\n3,\n4,NA\n5,?\n6, Skip\n7,unlabellable\n8\n")
    assert labels(sheet) == {0: {"y": 0}, 1: {"y": -3.5}, 2: {"y": 1e-9}, 6: "skip", 7: "skip"}
    assert sheet.problems == []
    assert sheet.entries[1].where == "sheet.csv line 3"


def test_problems_are_named_by_line_and_good_lines_are_kept(filled):
    sheet = filled("row_id,y\n0,1\n99,2\n1,about 3\n2,inf\n3,4\n3,5\n4,6\n4,6.0\n,7\n5,#DIV/0!\n")
    assert labels(sheet) == {0: {"y": 1}, 3: {"y": 5}, 4: {"y": 6}}
    assert [entry.values["y"] for entry in sheet.entries if entry.row == 3] == [4, 5]
    expected = [
        "line 3: the row_id '99'",
        "line 4: 'about 3'",
        "line 5: 'inf'",
        "line 10: the row_id is empty",
        "line 11: '#DIV/0!'",
    ]
    assert all(part in problem for part, problem in zip(expected, sheet.problems, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "row_id,x,y\n1,0.5,2.5\n2,0.5,-3\n",
        "Y ,who,Row ID\n-3,Ann,2.0\n2.5,Bo,1.0\n",
        "row_id;x;y\r\n1;0,5;2,5\r\n;;\r\n2;0,5;-3\r\n",
        'row_id,x,y\n1,0.5,"2,5"\n2,0.5,-3\n',
        "row_id,x,y\n1,0.5,2,5\n2,0.5,-3\n",
        "row_id,x,y\n1,0.5,2,5\n2,0.5,-3,0\n",
        "row_id,x,y\n1,0.5,2.5\n2,0.5,-3,\n",
        "Week 2\n\nrow_id\ty\n1\t2.5\n2\t-3\nTotal\t-0.5\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_sheet_survives_editing(filled, text, encoding):
    sheet = filled(text, encoding=encoding)
    assert (labels(sheet), sheet.problems) == ({1: {"y": 2.5}, 2: {"y": -3}}, [])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("row_id,x,y\n1,0.5,1.234\n", 1.234),
        ("row_id;x;y\n1;0,5;1,234\n", 1.234),
        ('row_id,x,y\n1,0.5,"1,234"\n2,0.5,"2,5"\n', 1.234),
        ('row_id,x,y\n1,0.5,"1,234"\n2,0.5,"2,500.5"\n', 1234),
        ('row_id,x,y\n1,0.5,"1,234"\n', None),
        ("row_id,x,y\n1,0.5,1,234\n2,0.5,2.5\n", None),
        ("row_id;x;y\n1;0,5;1.234\n", None),
    ],
)
def test_three_digits_after_a_mark_need_evidence(filled, text, value):
    sheet = filled(text)
    assert labels(sheet).get(1) == (value and {"y": value})
    assert ["--decimal" in problem for problem in sheet.problems] == [True] * (value is None)


def test_several_targets(filled):
    sheet = filled("row_id,y,z\n1,1,\n1,,2\n2,skip,3\n3,skip,\n4,1,5,\n5,1,bad\n", "y", "z", "w")
    assert labels(sheet) == {1: {"z": 2}, 2: {"z": 3}, 3: "skip"}
    assert sheet.entries[0].values == {"y": 1}
    assert ["line 6" in sheet.problems[0], "line 7" in sheet.problems[1]] == [True, True]


def test_a_label_typed_past_its_column_is_reported(filled):
    sheet = filled("row_id,x,y\n1,0.5,,2.5\n2,0.5,\n")
    assert sheet.entries == []
    assert "line 2" in sheet.problems[0]


def test_the_pools_id_column_stands_in(filled):
    assert labels(filled("part,y\n00042,1\n", id_column="part")) == {42: {"y": 1}}
    with pytest.raises(InputError, match="no column 'row_id'"):
        filled("part,y\n00042,1\n")
    with pytest.raises(InputError, match="no column 'y'"):
        filled("row_id,z\n1,1\n")
    with pytest.raises(InputError, match="two columns named 'y'"):
        filled("row_id,y,y\n1,1,2\n")


def test_a_sheet_saved_as_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["row_id", "y"], [1.0, 1.234], ["00042", "2,5"], [2, "skip"], [3, None]]:
        book.active.append(row)
    book.save(tmp_path / "sheet.xlsx")
    assert labels(read(tmp_path / "sheet.xlsx")) == {1: {"y": 1.234}, 42: {"y": 2.5}, 2: "skip"}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    typed=st.dictionaries(
        st.sampled_from(list(IDS)),
        st.tuples(
            st.none() | st.floats(allow_nan=False, allow_infinity=False),
            st.text('ab é,;"=\n', max_size=5),
        ),
        min_size=1,
    ),
    decimal=st.sampled_from(".,"),
)
@pytest.mark.slow
def test_every_label_comes_back_to_its_row(tmp_path_factory, typed, decimal):
    path = tmp_path_factory.getbasetemp() / "to-label.csv"
    rows = [{"x": f"0{decimal}5", "note": note} for _, note in typed.values()]
    write_sheet(
        path, ids=list(typed), rows=rows, columns=["x", "note"], targets=["y"], like_decimal=decimal
    )
    separator = ";" if decimal == "," else ","
    with path.open(encoding="utf-8-sig", newline="") as stream:
        header, *lines = csv.reader(stream, delimiter=separator)
    for line, (label, _) in zip(lines, typed.values(), strict=True):
        line[-1] = "" if label is None else repr(label).replace(".", decimal)
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([header, *reversed(lines)])
    sheet = read(path)
    assert sheet.problems == []
    assert labels(sheet) == {IDS[i]: {"y": y} for i, (y, _) in typed.items() if y is not None}


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("85%", 0.85),
        ("7,5 %", 0.075),
        ("<0.1", Censored("<", 0.1)),
        ("≤ 0,25", Censored("<", 0.25)),
        (">=100", Censored(">", 100)),
        ("<5%", Censored("<", 0.05)),
        ("< -1e-3", Censored("<", -0.001)),
        ("n.d.", Censored("<", 0.02)),
        ("ND", Censored("<", 0.02)),
        ("<LOD", Censored("<", 0.02)),
    ],
)
def test_percentages_and_bounds(filled, cell, label):
    sheet = filled(f"row_id;y\n1;{cell}\n", rules=LabelRules(detection_limits={"y": 0.02}))
    assert (labels(sheet), sheet.problems) == ({1: {"y": label}}, [])


def test_not_detected_needs_its_limit(filled):
    (problem,) = filled("row_id,y\n1,n.d.\n").problems
    assert "line 2" in problem
    assert "--detection-limit" in problem


@pytest.mark.parametrize(
    ("out_of_100", "expected"), [((), [0.07, 0.85, 0.5]), (["y"], [7, 85, 0.5])]
)
def test_a_percentage_is_the_same_typed_or_stored(tmp_path, out_of_100, expected):
    book = openpyxl.Workbook()
    for row in [["row_id", "y"], [1, 0.07], [2, "85%"], [3, 0.5]]:
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "sheet.xlsx")
    sheet = read(tmp_path / "sheet.xlsx", rules=LabelRules(out_of_100=frozenset(out_of_100)))
    assert [entry.values["y"] for entry in sheet.entries] == expected


def test_classes_and_curves(filled):
    rules = LabelRules({"y": Classes(("none", "Mild")), "t": Curve()})
    text = "row_id,y,t_1,t_2,t_3,t_4\n1,None,1,2,3,4\n2,mild\n3,skip\n4,NA\n5,bad\n"
    sheet = filled(text, "y", "t", rules=rules)
    assert labels(sheet) == {1: {"y": "none", "t": [1, 2, 3, 4]}, 2: {"y": "Mild"}, 3: "skip"}
    assert "line 6: 'bad' in column 'y' is not one of the classes" in sheet.problems[0]
