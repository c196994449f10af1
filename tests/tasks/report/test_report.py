import html
import re
import shutil
import subprocess
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from support import make_pool, run_study, save
from typer.testing import CliRunner

from labelwise import learn
from labelwise.cli import app
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.blocks import Span
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.progress.statements import describe_error
from labelwise.tasks.progress.status import describe, describe_cost, status_of
from labelwise.tasks.report import evidence as report_evidence
from labelwise.tasks.report import plots
from labelwise.tasks.report.evidence import Evidence
from labelwise.tasks.report.page import write_report
from labelwise.tasks.report.views.inputs import input_sections

pytestmark = pytest.mark.slow

SCRIPT, MATH, CJK = "<script>document.title='run'</script>", r"$\frac{$ & 温度", "<b>収率</b>"
OF_THE_FIT = {"Learning curve", "Predicted against observed", "Recovery residual"}
OF_THE_CHOICE = {"Leverage", "Chosen rows over the pool"}
OF_THE_MODEL = OF_THE_FIT | {SCRIPT, MATH, "Spectrum"}
QUICK = {"degree": 2, "width": 4}


def page_of(folder, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return write_report(Study(folder), **options).read_text(encoding="utf-8")


def drawn(page):
    return set(map(html.unescape, re.findall(r'<img alt="([^"]+)"', page)))


def evidence_of(folder):
    study = Study(folder)
    settings = study.manifest().settings
    return Evidence(study, settings, progress_of(study, settings), status_of(study))


def finished(folder, frame, **options):
    pool = save(frame, folder / "my data" / "pool.csv")
    run_study(folder / "study", pool=pool, labels=pool, **{"target": "y"} | QUICK | options)
    return folder / "study"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    frame = make_pool().assign(noise=np.random.default_rng(1).normal(size=600))
    frame = frame.rename(columns={"a": SCRIPT, "b": MATH, "y": CJK})
    folder = tmp_path_factory.mktemp("report")
    study = finished(folder, frame, target=CJK, budget=160, sampler="bss")
    page_of(study)
    return study


@pytest.fixture
def study(original, tmp_path):
    return shutil.copytree(original, tmp_path / "study")


@pytest.fixture
def undrawn(monkeypatch):
    """Plots are made but not turned into pixels, which is most of a report's time."""
    monkeypatch.setattr(plots, "render", lambda axes: b"png")


def test_the_answer_comes_before_every_plot(study):
    page, status = page_of(study), status_of(Study(study))
    opening = html.unescape(page[: page.index("<img")])
    assert describe_error(status.model.targets[0]) in opening
    assert describe_cost(status) in opening
    assert "labelwise predict study FILE" in opening
    assert drawn(page) == OF_THE_MODEL | OF_THE_CHOICE
    assert '<meta name="labelwise-format" content="2">' in page
    assert "The guarantee holds" in page and "Definition C.4" in page
    assert "The guarantee holds" in describe(status)
    headings = re.findall(r"<h2>(\w+ \w+)", page)
    assert headings[3:7] == ["What matters", "The effect", "How well", "Which rows"]
    assert str(study.parent) not in page
    assert "<script" not in page


def test_the_plots_show_the_studys_own_numbers(study):
    evidence = evidence_of(study)
    certificate = evidence.model.outcome.certificate
    spectrum = evidence.eigenvalues(certificate)
    assert len(spectrum) == certificate.dimension
    assert certificate.barriers[0] < spectrum.min() < spectrum.max() < certificate.barriers[1]
    pool, chosen = evidence.leverage()
    assert pool.mean() == pytest.approx(1)
    np.testing.assert_array_equal(chosen, pool[sorted(evidence.model.rows)])
    a, b, kind, noise = (each.total.value for each in evidence.sensitivity(0))
    assert (a, b) == pytest.approx(np.array([4, 1.42]) / 5.48, rel=0.15)
    assert noise < kind < b


def test_effects_are_drawn_in_the_users_units(study, monkeypatch):
    curves = []
    monkeypatch.setattr(plots.EffectCurves, "draw", lambda _, *given, dates: curves.append(given))
    _, effects = input_sections(evidence_of(study), 0, CJK)
    (a, along_a, *_), (b, along_b, *_) = curves
    assert along_a[0] == pytest.approx(2 * a - 0.17, abs=0.3)
    assert along_b[0] == pytest.approx(1.17 - b**2, abs=0.3)
    assert effects.panels["kind"].bars[0].name == "red"


def test_an_unchanged_study_is_not_drawn_again(study, undrawn):
    report = study / "report.html"
    before = report.stat()
    check = (
        "import sys; from labelwise.tasks.report.page import *; write_report(Study(sys.argv[1]));"
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check, study], check=True)
    assert (report.stat().st_ino, report.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    report.write_bytes(report.read_bytes()[:5000])
    assert drawn(page_of(study)) == OF_THE_MODEL | OF_THE_CHOICE


def test_a_failing_run_says_why_without_its_paths(study, undrawn):
    with Study(study).hold():
        Study(study).mark("failed", f"{study}/ledger.jsonl and /opt/sim/<run>.log are gone.")
        page = page_of(study, state="failed")
    assert "The last run failed: study/ledger.jsonl and &lt;run&gt;.log are gone." in page


def test_damage_costs_only_its_plots_until_it_is_mended(study, original, undrawn):
    (study / "report.html").unlink()
    next(study.glob("pool/*/values.zarr/c/0/0")).write_bytes(b"junk")
    shutil.rmtree(study / "scores" / "leverage.zarr")
    page = page_of(study)
    assert drawn(page) == OF_THE_MODEL
    assert len(re.findall("Left out. study/.* is damaged", page)) == 2
    shutil.rmtree(study / "pool")
    assert "The stored pool is incomplete" in page_of(study)
    for part in ("pool", "scores"):
        shutil.copytree(original / part, study / part, dirs_exist_ok=True)
    whole = (original / "report.html").read_text(encoding="utf-8")
    assert page_of(study) == re.sub(r'base64,[^"]*', "base64,cG5n", whole)


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_error(403)

    do_HEAD = do_GET


def test_remote_storage_that_refuses_is_tried_once(study, undrawn, monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    manifest = Study(study).manifest()
    manifest.settings = manifest.settings.model_copy(update={"store": "s3://bucket/studies"})
    Study(study).save(manifest)
    (study / "report.html").unlink()
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        access = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }
        for name, value in access.items():
            monkeypatch.setenv(name, value)
        # A file system that fsspec has cached would keep its own address.
        monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
        done = CliRunner().invoke(app, ["report", str(study)], catch_exceptions=False)
        server.shutdown()
    page = Path(done.stdout.strip()).read_text(encoding="utf-8")
    assert drawn(page) == OF_THE_MODEL
    assert page.count("Left out. Cannot read s3://bucket/studies") == 2
    assert server.paths
    assert all("leverage.zarr" in path for path in server.paths)


def test_a_study_that_waits_for_its_first_labels(tmp_path):
    pool = save(make_pool()[["kind", "a"]], tmp_path / "pool.csv")
    run_study(tmp_path / "lab", pool=pool, target="y", budget=40)
    page = page_of(tmp_path / "lab")
    assert "No model yet" in page
    assert "blank rows of lab/to-label.csv" in page
    assert not re.search("guarantee|Spectrum|Definition", page)
    assert drawn(page) == OF_THE_CHOICE


def test_several_targets_of_one_input_with_failed_rows(tmp_path, undrawn):
    frame = make_pool()[["a", "y"]].assign(z=lambda rows: rows["a"] ** 2)
    frame.loc[frame["a"] > 1, ["y", "z"]] = np.nan
    study = finished(tmp_path, frame, target=["y", "z"], budget=40)
    page, evidence = page_of(study), evidence_of(study)
    assert len(evidence.eigenvalues(evidence.model.outcome.certificate)) == 3
    assert "How well y is predicted" in page
    assert "How well z is predicted" in page
    assert page.count("<img") == 2 * (len(OF_THE_FIT) + 1) + len(OF_THE_CHOICE)
    assert "Rows that got no label" in page


def test_an_own_basis_with_too_few_labels_for_an_estimate(tmp_path, undrawn):
    X = np.random.default_rng(0).normal(size=(200, 2))
    options = {"budget": 3, "width": 2, "study": tmp_path / "s"}
    learn(X, lambda rows: X[rows, 0], basis=lambda x: np.column_stack([x, x[:, 0] ** 2]), **options)
    page = page_of(tmp_path / "s")
    assert "Left out. The error cannot be estimated" in page
    assert drawn(page) - {"c1", "c2"} == OF_THE_CHOICE


def test_only_a_few_blocks_of_a_long_pool_are_read(tmp_path, monkeypatch, undrawn):
    X = np.random.default_rng(0).normal(size=(30 * 16_384, 1))
    learn(X, lambda rows: X[rows, 0], budget=60, study=tmp_path / "s", **QUICK)
    read, reads = Span.read, []
    monkeypatch.setattr(report_evidence, "MOST_BLOCKS", 4)
    monkeypatch.setattr(Span, "read", lambda span: reads.append(span) or read(span))
    page = page_of(tmp_path / "s")
    assert (
        sum(span.stop - span.start for span in reads if "values" in span.handle.url) == 4 * 16_384
    )
    assert len(reads) < 30
    assert "of 60 chosen rows are shown" in page


def test_a_folder_that_is_no_study_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a study"):
        write_report(Study(tmp_path))


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_in_a_browser_names_stay_text_and_nothing_is_fetched(original):
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    address, requests, complaints = (original / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        # A fetch that the page's own policy blocks shows up only here.
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert page.title() == "study · labelwise"
        assert page.locator("script, b").count() == 0
        assert page.locator(".axis").all_inner_texts() == [SCRIPT, CJK, MATH, CJK, SCRIPT, MATH]
        assert CJK in page.inner_text("#answer")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 8
        assert min(widths) > 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []


def test_a_mistyped_label_is_marked_and_spoils_no_figure(tmp_path, monkeypatch, undrawn):
    frame, marked = make_pool(300)[["a", "y"]].assign(y=lambda rows: rows.a + rows.y / 20), []
    known = frame[:40].assign(y=np.where(np.arange(40) == 7, 5000, frame["y"][:40]))
    pool, known = save(frame, tmp_path / "pool.csv"), save(known, tmp_path / "known.csv")
    options = {"target": "y", "budget": 4, "rounds": 1, "family": "kernel", "width": 1}
    run_study(tmp_path / "s", pool=pool, labels=pool, known=known, **options)
    draw = plots.predicted_against_observed

    def spy(observed, held_out, suspect, **options):
        marked.extend(observed[suspect])
        return draw(observed, held_out, suspect, **options)

    monkeypatch.setattr(plots, "predicted_against_observed", spy)
    page = page_of(tmp_path / "s")
    assert not re.search(
        "guarantee|error bound", page + describe(evidence_of(tmp_path / "s").status)
    )
    assert marked == [5000] and 'class="warning"' in page
    spread = re.search(r"standard deviation</td><td[^>]*>([\d.]+)", page)[1]
    assert float(spread) == pytest.approx(frame["y"].std(), rel=0.1)
