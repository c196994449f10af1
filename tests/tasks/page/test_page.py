"""`labelwise open` as people meet it: the real command, and a real browser."""

import re
import resource
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from matplotlib.image import imsave
from support import LABELWISE, command_line, make_pool, run_study, save, wait_until

from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import status_of

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> and a sentence that is long enough to be prose"


def waiting_study(folder, **options):
    (folder / "data").mkdir()
    imsave(folder / "data/part.png", np.eye(8))
    imsave(folder / "secret.png", np.eye(8))
    (folder / "data/link.png").symlink_to(folder / "secret.png")
    pictures = {"photo": "part.png", "outside": "../secret.png", "link": "link.png"}
    save(make_pool(80).drop(columns="y").assign(text=MARKUP, **pictures), folder / "data/pool.csv")
    options = {"target": "y", "features": ["a", "b"], "budget": 8, "batch": 4} | options
    run_study(folder / "study", pool="data/pool.csv", **options)
    return Study(folder / "study")


@contextmanager
def opened(study):
    with subprocess.Popen([*LABELWISE, "open", study.path], stdout=subprocess.PIPE) as server:
        try:
            yield (
                server,
                re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline().decode())[0],
            )
        finally:
            server.kill()


def client(address):
    base, token = address.split("?token=")
    return httpx.Client(base_url=base, params={"token": token}, trust_env=False, timeout=60)


def row_for(api, tab):
    return api.post("view", json={"tab": tab}).raise_for_status().json()["row"]


def answer(api, row, text, **more):
    reply = {"row": row["row"], "version": row["version"], "outcome": "labelled"}
    return api.post("answer", json=reply | {"labels": {"y": text}} | more)


def labels_of(study):
    return {row: values["y"] for row, values in Study(study.path).ledger.read().values.items()}


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    study = waiting_study(tmp_path_factory.mktemp("page"), family="linear", budget=30, batch=30)
    with opened(study) as (server, address), client(address) as api:
        wait_until(lambda: api.post("view", json={"tab": "first"}).json()["has_report"])
        yield study, server, api


def test_it_answers_only_its_own_address_with_the_token(numbers):
    _, server, api = numbers
    listening = [each for each in psutil.Process(server.pid).net_connections() if not each.raddr]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
    row = row_for(api, "first")["row"]
    for path in ("", "report", f"rows/{row}", f"rows/{row}/pictures/4"):
        assert api.get(path).status_code == 200
        assert api.get(path, params={"token": "é"}).status_code == 403
        assert api.get(path, headers={"host": "other.example"}).status_code == 403
        assert api.get(path, headers={"origin": "http://other.example"}).status_code == 403


def test_only_pictures_under_the_folder_are_served(numbers):
    study, _, api = numbers
    row = row_for(api, "first")
    served = {
        field["name"]: api.get(f"rows/{row['row']}/pictures/{place}")
        for place, field in enumerate(row["fields"])
    }
    assert [name for name, response in served.items() if response.is_success] == ["photo"]
    assert served["photo"].content == (study.path.parent / "data/part.png").read_bytes()
    assert "--pictures" in row["fields"][-1]["remark"]


def test_tabs_and_servers_get_different_rows_and_overwrite_nothing_unawares(numbers):
    study, _, api = numbers
    with opened(study) as (_, address), client(address) as other:
        rows = [row_for(api, "a"), row_for(api, "b"), row_for(other, "c")]
        assert len({row["row"] for row in rows}) == 3
        assert row_for(api, "a") == rows[0]
        saved = answer(api, rows[0], "1,5", by="A").json()
        entries = len(study.ledger.read().entries)
        assert answer(api, rows[0], "1.5").json() == saved  # sent twice
        refused = answer(other, rows[0], "2")
        assert refused.status_code == 409 and "labelled 1.5 meanwhile, by A" in refused.text
        assert len(study.ledger.read().entries) == entries
        assert answer(other, saved, "2").is_success
    assert labels_of(study)[rows[0]["row"]] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("ten", "not a number"), ("1,234", "may mean"), ("", "no answer"), ("1e999", "may pass")],
)
def test_a_bad_number_is_explained(numbers, text, message):
    study, _, api = numbers
    row = row_for(api, "typist")
    assert message in answer(api, row, text).text
    assert row["row"] not in labels_of(study)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_is_named_and_the_answer_can_be_sent_again(numbers):
    study, server, api = numbers
    row, before = row_for(api, "full"), labels_of(study)
    size = study.ledger.path.stat().st_size if before else 0
    limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size + 20, limits[1]))
    refused = answer(api, row, "7")
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
    assert "disk is full" in refused.text and labels_of(study) == before
    assert answer(api, row, "7").is_success
    assert labels_of(study) == before | {row["row"]: 7}


def test_a_saved_sheet_is_taken_in(numbers):
    study, _, api = numbers
    wait_until(lambda: study.last_run().state != "running")
    row, sheet = row_for(api, "beside")["row"], pd.read_csv(study.sheet_path)
    sheet.loc[sheet["row_id"] == row, "y"] = 3.25
    save(sheet, study.path.parent / "saved.csv").rename(study.sheet_path)
    wait_until(lambda: row_for(api, "beside")["row"] != row)
    assert labels_of(study)[row] == 3.25


def test_a_study_with_a_simulator_is_refused(tmp_path):
    pool = save(make_pool(50), tmp_path / "pool.csv")
    run_study(tmp_path / "s", pool=pool, labels=pool, target="y", budget=8, family="linear")
    assert "--labels ''" in command_line("open", tmp_path / "s", expect=2).stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_whole_study_by_keyboard_in_a_browser(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    study, requests, complaints = waiting_study(tmp_path, classes="good,<b>bad</b>"), [], []
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    expect.set_options(timeout=120_000)

    def row():
        expect(page.locator("#title")).to_be_visible()
        return int(page.inner_text("#title").split()[-1])

    def press(key, said):
        before = row()
        page.keyboard.press(key)
        expect(page.locator("#saved")).to_contain_text(said)
        expect(page.locator("#title:visible", has_text=re.compile(f" {before}$"))).to_have_count(0)
        return before

    with opened(study) as (server, address), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 768, "height": 1024})
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.goto(address)
        expect(page.locator("#fields")).to_contain_text(MARKUP)
        assert page.locator("b").count() == 0
        expect(page.locator("img")).to_have_js_property("naturalWidth", 8)
        assert page.evaluate("document.documentElement.scrollWidth") == 768

        first = press("1", "saved: good")
        assert labels_of(study) == {first: "good"}
        press("u", "Undone")
        assert (row(), labels_of(study)) == (first, {})
        page.keyboard.type("nunsure 12")
        page.reload()
        assert (row(), page.input_value("#note")) == (first, "unsure 12")
        page.get_by_role("button", name="bad").dblclick(delay=150)
        expect(page.locator("#earlier li")).to_have_count(1)
        skipped = press("s", "skipped")
        assert labels_of(study) == {first: "<b>bad</b>"}
        assert study.ledger.read().notes[first].note == "unsure 12"

        for key in ("e", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#title")).to_have_text(f"Correcting row {first}")
        given = {press("1", "saved: good"): "good"}
        for turn in range(7):
            given[press("21"[turn % 2], f"Row {row()} is saved")] = ["<b>bad</b>", "good"][turn % 2]
        expect(page.locator("#pause-title")).to_have_text("The study is done")
        assert page.inner_text("#spent") == "8 of 8 used"
        assert labels_of(study) == given and skipped not in given
        assert status_of(study).rounds > 1

        server.kill()
        page.keyboard.press("u")
        expect(page.locator("#trouble")).to_contain_text("is not saved. The server does not answer")
    assert labels_of(study) == given
    assert all(url.startswith(address.split("?")[0]) for url in requests)
    assert complaints == []
