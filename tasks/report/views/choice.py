"""Where in the pool the chosen rows lie."""

from functools import partial

import numpy as np

from labelwise.tasks.report import plots
from labelwise.tasks.report.evidence import Evidence
from labelwise.tasks.report.parts import Panel, Section, attempt
from labelwise.tasks.report.projection import project

_POOL_ROWS = 3000


def choice_sections(evidence: Evidence) -> list[Section]:
    if not evidence.progress.asked:
        return []
    panels = attempt(
        {
            "Leverage": partial(_leverage, evidence),
            "Chosen rows over the pool": partial(_coverage, evidence),
        }
    )
    return [Section("Which rows were chosen", panels)]


def _leverage(evidence: Evidence) -> Panel | None:
    if evidence.settings.has_goal or not evidence.study.scores_folder.exists():
        return None
    pool, chosen = evidence.leverage()
    caption = "A row's leverage says how unusual its inputs are. It does not depend on any label."
    if len(pool) < evidence.pool.rows:
        caption += f" The pool is shown by {len(pool):,} of its rows."
    return Panel(caption + _shown(evidence, len(chosen)), plots.leverage_distribution(pool, chosen))


def _coverage(evidence: Evidence) -> Panel:
    chosen, progress, sample = evidence.chosen, evidence.progress, evidence.pool.sample[:_POOL_ROWS]
    points, names, scaled = project(evidence, np.concatenate([sample, chosen.raw]))
    groups = {"labelled": progress.bought, "pending": progress.pending, "failed": progress.failed}
    own = points[len(sample) :]
    marked = {name: own[np.isin(chosen.rows, list(rows))] for name, rows in groups.items()}
    return Panel(
        f"The grey dots are {len(sample):,} rows of the pool.{_shown(evidence, len(own))}",
        plots.scatter({"pool": points[: len(sample)], **marked}, scaled=scaled),
        axes=names,
    )


def _shown(evidence: Evidence, count: int) -> str:
    total = len(evidence.progress.asked)
    note = f" To keep the report quick, {count:,} of {total:,} chosen rows are shown."
    return note * (count < total)
