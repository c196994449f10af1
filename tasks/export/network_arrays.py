"""The recovered network and the encoding of its inputs, as plain arrays."""

from typing import Any

import numpy as np

from labelwise.numerics.features.target_scale import AS_GIVEN
from labelwise.tasks.model.stored_model import StoredModel

# Programs written for format 1 give the right values unless an array file says 2.
EXPORT_FORMAT = 1


def network_arrays(model: StoredModel) -> dict[str, Any]:
    """docs/export.md describes each entry."""
    (network,), columns = model.networks, model.schema.columns
    scale = model.fits[0].scale
    needs_format_2 = model.encoding.clips or scale != AS_GIVEN
    return {
        "format": 2 if needs_format_2 else EXPORT_FORMAT,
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
        "log": scale.log,
        "bounds": np.array([scale.low, scale.high], float),
        "residual": model.outcome.targets[0].recovery_residual,
    }
