"""`labelwise analyze`. It starts no Prefect and buys no label."""

from typing import Annotated

import typer

from labelwise.cli.options import AsJson, StudyPath


def analyze(
    study: StudyPath,
    find: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME > X'", help="Give the share of the pool that meets this."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which inputs matter, and how the target is distributed over the pool."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.analysis.summary import analyze_study, describe_analysis

    found = analyze_study(Study(study), find or ())
    print(found.model_dump_json(indent=1) if as_json else describe_analysis(found))
