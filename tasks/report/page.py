"""report.html: one file that works offline, with the answer first and the evidence after it."""

import base64
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from labelwise.storage.pool.record import PoolRecord, read_pool_record
from labelwise.storage.records import (
    FORMAT,
    DamagedError,
    key_of,
    read_checkpoint,
    read_record,
    replacing,
)
from labelwise.storage.study.folder import LastRun, State, Study
from labelwise.storage.study.settings import PATH_OPTIONS, Settings
from labelwise.tasks.progress import status as words
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import Status

_TEMPLATE = Path(__file__).with_name("report.html.jinja")
_KEY_TAG = '<meta name="labelwise-key" content="{}">'
_MOST_TABLE_ROWS = 40
_FOLDERS = re.compile(r"""(?<![^\s'"(=])/(?:[^\s/'"]+/)+""")


def write_report(study: Study, *, state: State | None = None) -> Path:
    """Write STUDY/report.html, unless it already shows the study as it stands.

    `state` is how a run that still holds the study is ending.
    """
    settings = study.manifest().settings
    status, progress = _status(study, state), progress_of(study, settings)
    record, template = read_pool_record(study.path), _TEMPLATE.read_text(encoding="utf-8")
    facts = _facts(study, status, progress, record)
    scored, _ = read_checkpoint(study.scores_folder / "leverage.npz") or ({}, {})
    key = key_of(FORMAT, template, repr((facts, settings)), record and record.key, scored)
    before = study.report_path.read_bytes() if study.report_path.is_file() else b""
    if _KEY_TAG.format(key).encode() in before and before.endswith(b"</html>"):
        return study.report_path

    # Matplotlib and the model's code take a second to import.
    from labelwise.tasks.model.caveats import causes_by_count
    from labelwise.tasks.report.evidence import Evidence
    from labelwise.tasks.report.plots import LINES
    from labelwise.tasks.report.views import MOST_TARGETS, compose

    title, headlines, sections = compose(Evidence(study, settings, progress, status))
    # With no key, a plot that met a fault is tried again next time.
    faulty = any(panel.fault for section in sections for panel in section.panels.values())
    page = (
        _environment(study, settings)
        .from_string(template)
        .render(
            facts,
            format=FORMAT,
            key="" if faulty else key,
            targets=settings.target,
            failures=causes_by_count(facts["errors"]),
            colors=LINES,
            title=title,
            headlines=headlines,
            sections=sections,
            most_targets=MOST_TARGETS,
            most_rows=_MOST_TABLE_ROWS,
        )
        .encode(errors="replace")
    )
    if page != before:
        with replacing(study.report_path) as file:
            file.write(page)
    return study.report_path


def _status(study: Study, state: State | None) -> Status:
    status = words.status_of(study)
    error = status.error if state is None else None
    if state == "failed":
        with suppress(DamagedError):
            recorded = read_record(study.path / "state.json", LastRun)
            error = recorded.error if recorded else None
        error = error or "its output says why."
    changes = {"study": study.name, "state": state or status.state, "error": error}
    return status.model_copy(update=changes)


def _facts(
    study: Study, status: Status, progress: Progress, record: PoolRecord | None
) -> dict[str, Any]:
    """All that the page says in words and tables."""
    outcome = status.model
    warnings = [growth.statement for growth in status.growth[-1:] if growth.drifted]
    return {
        "name": study.name,
        "status": status,
        "cost": " ".join([words.describe_cost(status), *status.label_notes]),
        "next_step": words.describe_next_step(status, study=study.name),
        "warnings": [*(outcome.warnings if outcome else []), *warnings],
        "unused": record.unused if record else {},
        "notices": record.notices if record else [],
        "rounds": [
            {
                "sampler": each.sampler,
                "asked": len(each.rows),
                "labelled": len(progress.bought.intersection(each.rows)),
                "failed": len(progress.failed.intersection(each.rows)),
                "errors_before": each.errors_before,
            }
            for each in progress.rounds
        ],
        "errors": [progress.labels.failed[row].error or "" for row in sorted(progress.failed)],
    }


def _environment(study: Study, settings: Settings) -> Environment:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    paths = settings.model_dump(include=set(PATH_OPTIONS)).values()
    folders = {str(Path(path).parent) for path in (study.path, *paths) if path}
    environment.filters |= {
        "figure": lambda value: "–" if value is None else figure(value),
        "span": lambda ends: f"left: {ends[0]:.1%}; width: {ends[1] - ends[0]:.1%}",
        "count_of": "{:,}".format,
        "base64": lambda image: base64.b64encode(image).decode(),
        "portable": partial(_without_folders, sorted(folders - {"/", "."}, key=len, reverse=True)),
        "commands": _with_commands,
    }
    return environment


def _without_folders(known: list[str], text: str) -> str:
    """A report is passed around, so messages in it name files but not where they lie."""
    for folder in known:
        text = re.sub(rf"(?<![\w/]){re.escape(folder)}/", "", text)
    return _FOLDERS.sub("", text)


def _with_commands(text: str) -> Markup:
    """Set commands as code, and keep each option on one line."""
    page = re.sub(r"`(labelwise [^`]*)`", r"<code>\1</code>", str(escape(text)))
    return Markup(re.sub(r"(?<!\S)--[a-z][a-z-]*", r'<span class="option">\g<0></span>', page))
