"""The models of targets that are not numbers. Numbers are fitted by the model families."""

import json
from collections.abc import Iterable, Mapping

import numpy as np

from labelwise.numerics.analysis.stopping import FEWEST_TO_STOP, stopping_bound
from labelwise.numerics.kinds.packing import pack, unpack
from labelwise.storage.kinds import Classes, Curve, TargetKind, kinds_from_json, kinds_to_json
from labelwise.storage.records import Arrays
from labelwise.tasks.model.kinds.base import KindFit
from labelwise.tasks.model.kinds.classes import ClassFit
from labelwise.tasks.model.kinds.curves import CurveFit

KIND_FITS: dict[type[TargetKind], type[KindFit]] = {Classes: ClassFit, Curve: CurveFit}


def fits_to_arrays(fits: Mapping[str, KindFit]) -> Arrays:
    kinds = json.dumps(kinds_to_json({name: fit.kind for name, fit in fits.items()}))
    arrays = {"kinds": np.array(kinds)} if fits else {}
    for place, fit in enumerate(fits.values()):
        arrays |= pack(fit, f"others.{place}", without="kind")
    return arrays


def fits_from_arrays(arrays: Arrays) -> dict[str, KindFit]:
    kinds = kinds_from_json(json.loads(arrays["kinds"].item())) if "kinds" in arrays else {}
    return {
        name: unpack(KIND_FITS[type(kind)], arrays, f"others.{place}", kind=kind)
        for place, (name, kind) in enumerate(kinds.items())
    }


def all_within(fits: Iterable[KindFit], target_error: float) -> bool:
    """Judged by a bound above each interval, so that luck does not stop a study."""
    return all(
        fit.error is not None
        and fit.labels >= FEWEST_TO_STOP
        and fit.can_vouch
        and stopping_bound(fit.error[0], fit.error[2]) <= target_error
        for fit in fits
    )
