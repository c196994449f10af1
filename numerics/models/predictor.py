"""A fitted blend of models for one target, and the plain arrays that store it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any, Self, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats, Ints, RowFunction
from labelwise.numerics.models.candidate import Member
from labelwise.numerics.models.families import MODELS
from labelwise.numerics.models.gp.posterior import Covariance, Nystrom, RidgeLeverage

Part = TypeVar("Part")
_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@dataclass(frozen=True)
class Predictor:
    """centre + unit·Σ shares·members.

    `held_out` holds each labelled row's prediction without its own label. The first
    member scores rows, even if its share is 0.
    """

    members: tuple[Member, ...]
    shares: Floats
    centre: float
    unit: float
    held_out: Floats
    score_anchors: Floats
    score_root: Floats
    # (2, knots): standardised predictions, and the usual size of the error at each.
    error_profile: Floats

    def predict(self, Z: Floats) -> Floats:
        """Map (rows, inputs) to (rows,)."""
        blend = np.zeros(len(Z))
        for share, member in zip(self.shares, self.members, strict=True):
            if share:
                blend += share * member.predict(Z)
        return self.centre + self.unit * blend

    @property
    def description(self) -> str:
        totals: dict[str, float] = {}
        for share, member in zip(self.shares, self.members, strict=True):
            if share:
                totals[member.name] = totals.get(member.name, 0) + share
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        if len(ranked) == 1:
            return ranked[0]
        return "a blend of " + "; ".join(f"{totals[name]:.0%} {name}" for name in ranked)

    @property
    def covariance(self) -> Covariance:
        """That of the member with the largest share, among those with one. It chooses rows."""
        ranked = [self.members[int(index)] for index in np.argsort(-self.shares, kind="stable")]
        return next(filter(None, (member.model.covariance for member in ranked)))

    @property
    def first_covariance(self) -> Covariance:
        """That of the first member, which is the simplest."""
        return next(filter(None, (member.model.covariance for member in self.members)))

    def usual_error(self, Z: Floats) -> Floats:
        """The error's likely size in standardised units: that at such predictions, and more
        where the members disagree."""
        predictions = np.array([member.predict(Z) for member in self.members])
        usual = np.interp(self.shares @ predictions, *self.error_profile)
        return np.asarray(np.hypot(usual, np.minimum(predictions.std(axis=0), 3 * usual)))

    def scorer(self) -> RowFunction:
        """Each row's ridge leverage, given the labelled rows."""
        return RidgeLeverage(Nystrom(self.first_covariance, self.score_anchors, self.score_root))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """One array a field, under dotted names such as `members.0.warp.centre`."""
        return _flatten(self, "")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        members = []
        for index in range(len(arrays["shares"])):
            prefix = f"members.{index}."
            inside = f"{prefix}model."
            stored = {key.split(".")[3] for key in arrays if key.startswith(inside)}
            kind = next(kind for kind in MODELS if stored == {each.name for each in fields(kind)})
            model: object = _restore(kind, arrays, inside)
            members.append(_restore(Member, arrays, prefix, model=model))
        return _restore(cls, arrays, "", members=tuple(members))


def _flatten(value: Any, prefix: str) -> dict[str, NDArray[Any]]:
    if isinstance(value, tuple):
        parts = {str(index): part for index, part in enumerate(value)}
    elif is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    else:
        return {prefix.removesuffix("."): np.asarray(value)}
    arrays = {}
    for name, part in parts.items():
        arrays.update(_flatten(part, f"{prefix}{name}."))
    return arrays


def _restore(
    kind: type[Part], arrays: Mapping[str, NDArray[Any]], prefix: str, **given: Any
) -> Part:
    for name, hint in _hints(kind).items():
        if name in given:
            continue
        if isinstance(hint, type) and is_dataclass(hint):
            given[name] = _restore(hint, arrays, f"{prefix}{name}.")
        else:
            stored = np.asarray(arrays[prefix + name])
            given[name] = stored if hint in (Floats, Ints) else stored.item()
    return kind(**given)
