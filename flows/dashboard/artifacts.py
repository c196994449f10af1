"""What the dashboard shows of a study, as markdown in which users' text stays text."""

import html
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool.record import PoolRecord, read_pool_record
from labelwise.storage.records import key_of
from labelwise.storage.study.answer import Answer
from labelwise.storage.study.folder import Round, Study
from labelwise.tasks.progress.answers import describe_answer
from labelwise.tasks.progress.kind_statements import describe_target
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import Status, describe_cost, describe_next_step
from labelwise.tasks.report.answer_tables import (
    best_in_short,
    best_tables,
    limit_in_short,
    limit_table,
)
from labelwise.tasks.report.certified import certificate_rows, shown_certificate

_MOST_LINES = 200
_NO_BOUND = "No error bound follows"
_BASIS_TERMS = {
    "dimension": "Dimension p",
    "condition_number": "K, the largest leverage",
    "alpha_condition_number": "Kα",
    "rho": "ρ, on unseen rows",
    "c_left": "C_l",
    "c_right": "C_r",
}


@dataclass(frozen=True)
class Page:
    """`topic` starts the artifact's key, and `headline` stands on its card."""

    topic: str
    headline: str
    parts: Sequence[str]

    @property
    def markdown(self) -> str:
        return "\n\n".join(part for part in self.parts if part)


def study_key(study: Study) -> str:
    """Letters, digits and dashes, and not the same for two folders of one name."""
    plain = unicodedata.normalize("NFKD", study.name).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall("[a-z0-9]+", plain))[:40].rstrip("-")
    return f"{words or 'study'}-{key_of(str(study.path.resolve()))[:6]}"


def text(words: str) -> str:
    line = html.escape(" ".join(words.split()), quote=False)
    return re.sub(r"[\\`*_\[\]|~#!$@:]|(?<=www)\.|^[-+]", r"\\\g<0>", line)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [" | ".join(map(_cell, row)) for row in [header, *rows]]
    lines.insert(1, " | ".join([":--"] * len(header)))
    shown = "\n".join(f"| {line} |" for line in lines[: _MOST_LINES + 2])
    more = len(lines) - 2 - _MOST_LINES
    return f"{shown}\n\n… and {more:,} more." if more > 0 else shown


def _cell(value: object) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return figure(value)
    return text(str(value))


def study_pages(study: Study, status: Status) -> list[Page]:
    rounds, record = study.rounds(), read_pool_record(study.path)
    pages = [_answer_page(status.answer)] if status.answer else []
    pages += [pool_page(record)] if record else []
    if shown := shown_certificate(status, rounds):
        pages.append(_certificate_page(*shown, status))
    pages.append(_labels_page(study, status))
    if status.model or any(each.errors_before for each in rounds):
        pages.append(_error_page(status, rounds))
    return pages


def pool_page(record: PoolRecord) -> Page:
    features = [(feature.name, feature.kind, feature.missing) for feature in record.features]
    notes = [*record.remarks[:_MOST_LINES], *(growth.statement for growth in record.growth[-3:])]
    size = f"{record.rows:,} rows, {len(features):,} features"
    return Page(
        "pool",
        size,
        [f"{size}.", table(["Feature", "Kind", "Missing"], features), *map(text, notes)],
    )


def scores_page(summary: Mapping[str, float | int | None], leverage_url: str) -> Page:
    figures = [(term, summary[name]) for name, term in _BASIS_TERMS.items()]
    where = f"Every row's leverage is in the Zarr array {leverage_url}"
    headline = f"Dimension {_cell(summary['dimension'])}, K = {_cell(summary['condition_number'])}"
    return Page("scores", headline, [table(["Quantity", "Value"], figures), text(where)])


def _answer_page(answer: Answer) -> Page:
    tables = {
        limit.condition: (limit_table(limit, answer.pool_rows), "") for limit in answer.limits
    }
    shorts = list(map(limit_in_short, answer.limits))
    if answer.best:
        tables, shorts = best_tables(answer.best), [best_in_short(answer.best)]
    parts = [text(f"The question: {answer.question}."), *map(text, describe_answer(answer))]
    for title, ((header, rows, _), caption) in tables.items():
        parts += [f"### {text(title)}", table(header, rows), text(caption)]
    return Page("answer", text("; ".join(map(" ".join, shorts))), parts)


def _certificate_page(certificate: Certificate, statement: str, status: Status) -> Page:
    rows = certificate_rows(certificate, status)
    bound = certificate.bound
    headline = f"Excess error at most {figure(bound)} times the best fit's" if bound else _NO_BOUND
    return Page("certificate", headline, [text(statement), table(["Quantity", "Value"], rows)])


def _labels_page(study: Study, status: Status) -> Page:
    labels = status.labels
    counts = [labels.have, labels.pending, labels.failed, labels.known, labels.budget]
    return Page(
        "labels",
        f"{labels.have:,} bought, {labels.pending:,} pending, {labels.failed:,} failed",
        [
            table(["Bought", "Pending", "Failed", "Known before", "Budget"], [counts]),
            *map(text, [describe_cost(status), *status.label_notes]),
            text(describe_next_step(status, study=study.name).replace("`", "")),
        ],
    )


def _error_page(status: Status, rounds: Sequence[Round]) -> Page:
    rows: list[tuple[object, ...]] = [
        (number, name, labels, rmse)
        for number, each in enumerate(rounds)
        for name, (labels, rmse) in each.errors_before.items()
    ]
    targets = status.model.targets if status.model else []
    if not status.model_is_stale:
        latest = "so far" if status.labels.pending else len(rounds)
        rows += [(latest, each.name, each.labels, each.error.rmse) for each in targets]
    said = map(describe_target, status.model.every if status.model else [])
    words = [line for lines in said for line in (lines[0], lines[-1])]
    warnings = [f"Warning: {each}" for each in status.model.warnings] if status.model else []
    others = status.model.others if status.model and not status.model_is_stale else []
    rows += [(len(rounds), each.name, *last) for each in others for last in each.error.curve[-1:]]
    measure = "error" if any(each.kind == "class" for each in others) else "RMSE"
    header = ["After round", "Target", "Labels", f"Estimated {measure}"]
    course = [_cell(row[3]) for row in rows if row[1] == rows[0][1]]
    headline = f"{measure} {' → '.join(course[-3:])}" if rows else "No estimate yet"
    return Page("error", headline, [table(header, rows), *map(text, words + warnings)])
