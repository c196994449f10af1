"""The commands that get results out of a study. None starts Prefect."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from labelwise.cli.options import (
    COMPUTE,
    READING,
    AsJson,
    StudyPath,
    gathered,
    with_options,
)


def status(study: StudyPath, as_json: AsJson = False) -> None:
    """Say where a study stands and what to do next."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.progress.status import describe, status_of

    found = status_of(Study(study))
    print(json.dumps(found.model_dump(mode="json"), indent=1) if as_json else describe(found))


def best(study: StudyPath, as_json: AsJson = False) -> None:
    """Show the best rows measured, and the most promising ones not yet measured."""
    from labelwise.cli.best import show_best

    show_best(study, as_json=as_json)


@with_options(READING | COMPUTE)
def predict(
    study: StudyPath,
    out: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="The .csv, .tsv, .parquet or .xlsx to write. Workers write a .zarr, or a FOLDER/ "
            "of Parquet parts, side by side.",
        ),
    ],
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="The rows; by default, the study's pool.")
    ] = None,
    network: Annotated[
        bool, typer.Option("--network", help="Predict with the recovered network, as exported.")
    ] = False,
    **options: Any,
) -> None:
    """Add NAME_pred, NAME_low, NAME_high (a 90% interval) and extrapolated to a table."""
    from labelwise.cli.predicting import write_predictions

    write_predictions(study, file, out, gathered(options), network=network)


def report(study: StudyPath) -> None:
    """Write STUDY/report.html, one file that works offline."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.report.page import write_report

    print(write_report(Study(study)))


def export(
    study: StudyPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file; its ending is its format.")],
    what: Annotated[
        Literal["network", "model", "labels"],
        typer.Option(help="The network (.npz, .onnx), the fitted model (.onnx) or the labels."),
    ] = "network",
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which target, if there are several.")
    ] = None,
) -> None:
    """Write the network, the model or the labels, to use without labelwise."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.export import files

    print(files.export(Study(study), out, what=what, target=target))
