"""The report and the dashboard's pages open with the answer to a study's question."""

import html
import re

import pytest
from dashboard_client import cells
from support import make_pool, run_study, save

from labelwise.flows.dashboard.artifacts import study_pages
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.answers import describe_answer
from labelwise.tasks.progress.status import describe
from labelwise.tasks.report import plots
from labelwise.tasks.report.page import write_report

pytestmark = pytest.mark.slow
AWKWARD = "<b>a|b</b>"


@pytest.mark.parametrize(
    ("goal", "headline", "panels"),
    [
        ({"maximize": "y"}, "y at the best row", ["The best rows measured", "The best y so far"]),
        ({"maximize": "y", "minimize": "mass"}, "on the Pareto front", ["All labelled rows"]),
        ({"minimize": "y", "require": "mass < -9"}, "No row", ["The nearest rows measured"]),
        ({"find": "y > 2"}, "of the pool has y > 2", ["Where they lie", "How many there are"]),
    ],
)
def test_the_answer_comes_first(tmp_path, monkeypatch, goal, headline, panels):
    monkeypatch.setattr(plots, "render", lambda axes: b"png")
    frame = make_pool(300).replace({"red": AWKWARD}).assign(mass=lambda rows: rows.a + rows.b)
    pool = save(frame if len(goal) > 1 else frame.drop(columns="mass"), tmp_path / "pool.csv")
    options = {"budget": 24, "batch": 12, "family": "linear", "width": 1}
    status = run_study(tmp_path / "s", pool=pool, labels=pool, **goal, **options)
    page = write_report(Study(tmp_path / "s")).read_text(encoding="utf-8")
    opening = html.unescape(page.partition('id="cost"')[0])
    assert all(words in opening for words in [headline, *describe_answer(status.answer)])
    assert all(f"<h3>{title}</h3>" in page.partition("What matters")[0] for title in panels)
    assert not re.search("Left out|Spectrum|Definition|<b>", page)
    assert "further off than their intervals say" in page
    assert ("`labelwise best " in describe(status)) == ("find" not in goal)
    assert not re.search("bound|network", describe(status))

    shown = study_pages(Study(tmp_path / "s"), status)
    assert [each.topic for each in shown] == ["answer", "pool", "labels", "error"]
    assert headline in html.unescape(shown[0].headline)
    if best := status.answer.best:
        first = cells(shown[0].markdown)[1]
        assert (first[0], first[-1]) == (best.measured[0].row_id, best.measured[0].inputs["kind"])


def test_a_question_that_waits_for_its_first_labels(tmp_path):
    pool = save(make_pool(100).drop(columns="y"), tmp_path / "pool.csv")
    run_study(tmp_path / "s", pool=pool, maximize="y", budget=24)
    page = write_report(Study(tmp_path / "s")).read_text(encoding="utf-8")
    assert "No answer yet" in page and "which rows have the highest y" in page
    assert "Left out" not in page
