"""The scale on which each target is modelled, and the labels that it does not allow."""

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.bounds import parse_bounds
from labelwise.numerics.features.target_scale import TargetScale, spans_decades
from labelwise.numerics.models.screening import inferred_scale
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.suspects import name_rows


def takes_labels_as_given(settings: Settings) -> bool:
    """A certificate is void if the labels decide the scale, or which of them are fitted."""
    return settings.fixed_family or settings.certifies_network


def target_scale(
    settings: Settings, pool: Pool, name: str, rows: Ints, raw: Floats, labels: Floats
) -> TargetScale:
    """What the user has said of the target, completed from its labels where that is allowed."""
    asked = settings.scale_of(name)
    if asked.log and len(bad := np.flatnonzero(labels <= 0)):
        named = name_rows(pool, rows[bad], [f"{label:g}" for label in labels[bad]])
        raise InputError(
            f"--log needs a positive {name}, but {named}. Correct such labels, or run again with "
            f"--log '' --bounds '{name}=0..'. Every label is kept."
        )
    may_be_negative = name in parse_bounds(settings.bounds, settings.target) and asked.low < 0
    if takes_labels_as_given(settings) or may_be_negative or not spans_decades(labels):
        return asked
    return inferred_scale(asked, pool.encoding(raw), labels, pool.reference())
