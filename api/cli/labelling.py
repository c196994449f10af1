"""The command that takes in labels. It does not start Prefect."""

from pathlib import Path
from typing import Annotated, Any

import typer

from labelwise.cli.options import (
    READING,
    StudyPath,
    gathered,
    with_options,
)


@with_options(READING)
def label(
    study: StudyPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sheet with row_id and labels.")],
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace labels on record, keeping their history.")
    ] = False,
    **options: Any,
) -> None:
    """Take in a filled or partly filled sheet."""
    from labelwise.cli.intake import take_sheet

    take_sheet(study, file, gathered(options), correct=correct)
