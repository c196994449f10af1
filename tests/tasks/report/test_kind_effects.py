import numpy as np
import pytest

from labelwise.storage.tables import Column
from labelwise.tasks.report import plots
from labelwise.tasks.report.views.kind_effects import class_effect, curve_effect, partial_dependence

RAW = np.column_stack([np.linspace(0, 1, 101), np.arange(101) % 4 == 0])


def chances(raw):
    first = 0.5 * raw[:, 0] + 0.4 * raw[:, 1]
    return np.column_stack([first, 1 - first])


def test_a_number_is_varied_over_its_range_and_the_rest_averaged(monkeypatch):
    monkeypatch.setattr(plots, "render", lambda axes: [line.get_ydata() for line in axes.lines])
    found = partial_dependence(chances, RAW, Column(name="a", kind="number"), 0, steps=3)
    panel = class_effect(found, ["pass", "fail"])
    assert panel.legend == ["pass", "fail"]
    assert panel.image[0] == pytest.approx([0.11, 0.35, 0.59])
    panel = curve_effect(found, "y")
    assert panel.legend == ["0.02", "0.5", "0.98"]
    assert panel.image[2] == pytest.approx([0.59, 0.41])


def test_a_category_gets_a_row_for_each_level_commonest_first():
    column = Column(name="b", kind="category", levels=["red", "blue"])
    table = class_effect(partial_dependence(chances, RAW, column, 1, steps=3), ["p", "f"]).table
    assert table.rows == [["red", "16%", "84%"], ["blue", "56%", "44%"]]
