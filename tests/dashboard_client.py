"""Reading what a real Prefect server has recorded."""

import time
from xml.etree import ElementTree

import httpx
from markdown_it import MarkdownIt
from support import wait_until

from labelwise.flows.dashboard.artifacts import study_key
from labelwise.storage.study.folder import Study

# A simulator that answers only once the file "go" exists.
GATED = "sh -c 'touch called; until test -e go; do sleep 0.05; done; echo $0' {a}"


class Api:
    """Task runs, logs and events reach the database a little after a run ends."""

    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=60)

    def post(self, path, **body):
        """The server answers 503 while its database is busy, and expects another try."""
        while (answer := self.http.post(path, json=body)).status_code == 503:
            time.sleep(0.3)
        return answer.raise_for_status()

    def find(self, kind, **query):
        return self.post(f"/{kind}/filter", **query).json()

    def until(self, condition):
        return wait_until(lambda: condition() or time.sleep(0.3))

    def runs(self, study, *states):
        found = self.find("flow_runs", sort="START_TIME_ASC")
        ours = [run for run in found if run["parameters"].get("study") == str(study)]
        return [run for run in ours if not states or run["state_name"] in states]

    def of_run(self, kind, run):
        if kind == "logs":
            return self.find(kind, logs={"flow_run_id": {"any_": [run["id"]]}})
        return self.find(kind, flow_runs={"id": {"any_": [run["id"]]}})

    def artifacts(self, run):
        return {each["key"].split("-")[0]: each for each in self.of_run("artifacts", run)}

    def events(self, study):
        resource = {"id": [f"labelwise.study.{study_key(Study(study))}"]}
        found = self.find("events", filter={"resource": resource, "order": "ASC"})["events"]
        return [(each["event"].removeprefix("labelwise.study."), each["payload"]) for each in found]


def rendered(markdown):
    return ElementTree.fromstring(f"<div>{MarkdownIt().enable('table').render(markdown)}</div>")


def cells(markdown):
    return [[cell.text for cell in row] for row in rendered(markdown).iter("tr")]
