"""Write a study's recovered network to a file that works without labelwise."""

from pathlib import Path
from typing import Any

import numpy as np

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.records import replacing
from labelwise.storage.study.folder import Study
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import status_of

EXPORT_FORMAT = 1


def export_network(study: Study, out: Path, *, target: str | None) -> str:
    """Write .npz or .onnx, by the name of `out`, and say how near it is to the fitted model."""
    suffix = out.suffix.lower()
    if suffix not in (".npz", ".onnx") or out.is_dir():
        raise InputError(f"Cannot export to {out}. Give --out a file that ends in .npz or .onnx.")
    model = _of_target(open_model(study), target)
    if _is_part_of(study, out):
        raise InputError(f"--out {out} would overwrite a part of the study. Give another name.")
    onnx_file = _onnx_file(model) if suffix == ".onnx" else None
    with replacing(out) as file:
        if onnx_file is None:
            np.savez(file, allow_pickle=False, **_arrays(model))
        else:
            file.write(onnx_file)
    return _describe(model, out, is_stale=status_of(study).model_is_stale)


def _of_target(model: StoredModel, target: str | None) -> StoredModel:
    if target is None and len(model.targets) > 1:
        raise InputError(
            f"This study has a network for each of {', '.join(map(repr, model.targets))}, and a "
            "file holds one. Choose it with --target."
        )
    if target is not None and target not in model.targets:
        raise InputError(f"There is no target {target!r}. {suggest(target, model.targets)}")
    return model.only(0 if target is None else model.targets.index(target))


def _is_part_of(study: Study, out: Path) -> bool:
    return any(out.resolve().is_relative_to(study.path.resolve() / name) for name in study.parts())


def _arrays(model: StoredModel) -> dict[str, Any]:
    """docs/export.md describes each entry."""
    (network,), columns = model.networks, model.schema.columns
    return {
        "format": EXPORT_FORMAT,
        "target": model.targets[0],
        "columns": np.array([column.name for column in columns]),
        "kinds": np.array([column.kind for column in columns]),
        "levels": np.array([level for column in columns for level in column.levels], dtype=str),
        "level_column": np.repeat(np.arange(len(columns)), [len(each.levels) for each in columns]),
        **model.encoding.to_arrays(),
        "clip": float(network.clip),
        "W": network.W,
        "b": network.b,
        "a": network.a,
        "c": network.c,
        "activation": network.activation,
        "degree": network.degree,
        "residual": model.outcome.targets[0].recovery_residual,
    }


def _onnx_file(model: StoredModel) -> bytes:
    try:
        from labelwise.tasks.export.onnx_graph import onnx_file
    except ModuleNotFoundError as error:
        raise InputError(
            "Writing .onnx needs the onnx package. Install it with `pip install onnx` "
            "(labelwise's `onnx` extra), or export to .npz."
        ) from error
    return onnx_file(model, version=EXPORT_FORMAT)


def _describe(model: StoredModel, out: Path, *, is_stale: bool) -> str:
    (target,) = model.outcome.targets
    rmse = target.error.rmse
    own_error = "" if rmse is None else f"; the model's own error is about {figure(rmse)}"
    lines = [
        f"Wrote the recovered network for {target.name} ({target.width} {target.activation} "
        f"units) to {out}.",
        f"It differs from the fitted model by {figure(target.recovery_residual)} RMS, "
        f"{target.relative_recovery_residual:.1%} of its spread{own_error}.",
        "`labelwise predict` uses the fitted model; with --network it gives this file's values.",
    ]
    if is_stale:
        lines.append("Labels have come since this model was fitted; `labelwise run` refits it.")
    return "\n".join(lines)
