"""`labelwise export`, from Python."""

import os
from pathlib import Path

from labelwise._model import Model
from labelwise.storage.study.folder import Study
from labelwise.tasks.export import files


def export(
    source: Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    what: files.What = "network",
    target: str | None = None,
) -> None:
    """Write a file that works without labelwise.

    Args:
        source: a model, or a study's folder.
        out: the file to write, whose ending gives its format.
        what: the recovered "network" (.npz or .onnx), the fitted "model" itself (.onnx), or a
            study's "labels" (.csv, .tsv, .xlsx or .parquet).
        target: the one to write, if there are several. A network's file holds only one.
    """
    held = source._stored if isinstance(source, Model) else Study(source)
    files.export(held, Path(out), what=what, target=target)
