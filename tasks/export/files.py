"""Write a study's network, model or labels to a file that works without labelwise."""

from pathlib import Path
from typing import Literal

import numpy as np

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.records import replacing
from labelwise.storage.study.folder import Study
from labelwise.storage.study.outputs import check_output
from labelwise.tasks.export.network_arrays import EXPORT_FORMAT, network_arrays
from labelwise.tasks.labels.export import export_labels
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import status_of

What = Literal["network", "model", "labels"]

_SUFFIXES: dict[What, tuple[str, ...]] = {
    "network": (".npz", ".onnx"),
    "model": (".onnx",),
    "labels": (".csv", ".tsv", ".xlsx", ".parquet"),
}


def export(
    source: Study | StoredModel, out: Path, *, what: What = "network", target: str | None = None
) -> str:
    """The name of `out` gives the format. Returns what was written, in words."""
    _check_destination(out, what)
    check_output(out, source if isinstance(source, Study) else None)
    if what == "labels":
        if isinstance(source, StoredModel):
            raise InputError("Labels are exported from a study. Give its folder, not the model.")
        return export_labels(source, out)
    if isinstance(source, StoredModel):
        return _export_model(source, out, what, target)
    said = _export_model(open_model(source), out, what, target)
    if status_of(source).model_is_stale:
        said += "\nLabels have come since this model was fitted; `labelwise run` refits it."
    return said


def _check_destination(out: Path, what: What) -> None:
    if what not in _SUFFIXES:
        raise InputError(f"Cannot export {what!r}. {suggest(what, list(_SUFFIXES))}")
    suffix = out.suffix.lower()
    if suffix not in _SUFFIXES[what] or out.is_dir():
        others = [other for other, ends in _SUFFIXES.items() if suffix in ends and other != what]
        raise InputError(
            f"Cannot export the {what} to {out}. Give --out a file that ends in "
            f"{' or '.join(_SUFFIXES[what])}{f', or give --what {others[0]}' if others else ''}."
        )


def _export_model(model: StoredModel, out: Path, what: What, target: str | None) -> str:
    model = model if target is None else model.named(target)
    if what == "network" and not model.networks:
        raise InputError(
            "A class or a curve has no recovered network. Export the fitted model with --what "
            "model --out FILE.onnx, or the labels with --what labels."
        )
    if what == "network" and len(model.targets) > 1:
        raise InputError(
            f"This study has a network for each of {', '.join(map(repr, model.targets))}, and a "
            "file holds one. Choose it with --target."
        )
    onnx_file = _onnx_file(model, what) if out.suffix.lower() == ".onnx" else None
    with replacing(out) as file:
        if onnx_file is None:
            np.savez(file, allow_pickle=False, **network_arrays(model))
        else:
            file.write(onnx_file)
    if what == "network":
        is_logged = model.fits[0].scale.log and onnx_file is None
        note = "\nThe network computes the logarithm of the target, so take exp of its output."
        return _describe_network(model, out) + note * is_logged
    return (
        f"Wrote the fitted model for {', '.join(model.names)} to {out}. It gives the values of "
        "`labelwise predict`, without the intervals."
    )


def _onnx_file(model: StoredModel, what: What) -> bytes:
    try:
        from labelwise.tasks.export.onnx_file import onnx_file
    except ModuleNotFoundError as error:
        raise InputError(
            "Writing .onnx needs the onnx package. Install it with `pip install onnx` "
            "(labelwise's `onnx` extra), or export the network to .npz."
        ) from error
    return onnx_file(model, by_network=what == "network", version=EXPORT_FORMAT)


def _describe_network(model: StoredModel, out: Path) -> str:
    (target,) = model.outcome.targets
    units = f"{target.width} {target.activation} units"
    if model.basis == "network":
        return f"Wrote the network for {target.name} ({units}) to {out}.\n{model.outcome.guarantee}"
    rmse = target.error.rmse
    own_error = "" if rmse is None else f"; the model's own error is about {figure(rmse)}"
    return (
        f"Wrote the recovered network for {target.name} ({units}) to {out}.\n"
        f"It differs from the fitted model by {figure(target.recovery_residual)} RMS, "
        f"{target.relative_recovery_residual:.1%} of its spread{own_error}.\n"
        "`labelwise predict --network` gives this file's values, and `--what model` exports the "
        "fitted model itself."
    )
