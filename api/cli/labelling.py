"""The command that takes in labels. It does not start Prefect."""

from pathlib import Path
from typing import Annotated, Any

import typer

from labelwise.cli.options import PEOPLE, READING, StudyPath, gathered, with_options


@with_options(READING | {"detection_limit": PEOPLE["detection_limit"]})
def label(
    study: StudyPath,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Sheets with row_id and labels.")
    ] = None,
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace labels on record, keeping their history.")
    ] = False,
    replicate: Annotated[
        bool, typer.Option("--replicate", help="Keep these labels beside those on record.")
    ] = False,
    withdraw: Annotated[
        list[str] | None,
        typer.Option(metavar="IDS", help="Take back these rows' labels, and ask for them again."),
    ] = None,
    **options: Any,
) -> None:
    """Take in filled or partly filled sheets, or correct or withdraw labels."""
    from labelwise.cli.intake import change_labels
    from labelwise.numerics.errors import InputError

    if correct and replicate:
        raise InputError("--correct and --replicate exclude each other. Give one of them.")
    if not (files or withdraw):
        raise InputError("Name a filled sheet, as in `labelwise label STUDY FILE`, or --withdraw.")
    reading = gathered(options)
    change_labels(
        study,
        files or [],
        withdraw or [],
        reading,
        "correct" if correct else "replicate" if replicate else "add",
    )
