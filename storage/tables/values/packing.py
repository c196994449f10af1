"""How an array's stored numbers stand for its values, by the CF conventions that xarray writes."""

import base64
import math
import struct
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.tables.values.numerals import masked, numbers_in


class Packing(BaseModel, frozen=True):
    """A value is scale × stored + offset, and is missing where the stored number is a fill."""

    scale: float = 1.0
    offset: float = 0.0
    fills: tuple[float, ...] = ()
    unsigned: bool = False
    # The words of --missing, which may name a stored number or a value.
    missing: tuple[str, ...] = ()

    @classmethod
    def of(cls, array: Any, missing: Sequence[str] = ()) -> Self:
        attributes = getattr(array, "attrs", {})
        fills = [attributes.get("_FillValue"), attributes.get("missing_value")]
        # In version 2 of Zarr, xarray keeps _FillValue as the array's own fill value.
        if "_ARRAY_DIMENSIONS" in attributes:
            fills.append(getattr(array, "fill_value", None))
        try:
            numbers = (_number(one) for fill in fills if fill is not None for one in np.ravel(fill))
            return cls(
                scale=np.asarray(attributes.get("scale_factor", 1.0)).item(),
                offset=np.asarray(attributes.get("add_offset", 0.0)).item(),
                fills=tuple(filter(math.isfinite, numbers)),
                unsigned=attributes.get("_Unsigned") in ("true", True),
                missing=tuple(missing),
            )
        except (TypeError, ValueError, struct.error):
            raise InputError(
                "The array's scale_factor, add_offset, _FillValue or missing_value is not a "
                "number. Correct or remove that attribute."
            ) from None

    def unpack(self, stored: Any) -> Floats:
        """As float64, with NaN for what is missing or masked."""
        values = np.asarray(np.ma.filled(stored.astype(np.float64, copy=False), np.nan))
        markers = numbers_in(self.missing)
        values = masked(values, [*self.fills, *markers], stored.dtype)
        if self.unsigned and stored.dtype.kind == "i":
            values = values % 2.0 ** (8 * stored.dtype.itemsize)
        if (self.scale, self.offset) == (1, 0):
            return values
        values = values * self.scale + self.offset
        for marker in markers:
            values[np.abs(values - marker) < abs(self.scale) / 1000] = np.nan
        return values


def _number(fill: Any) -> float:
    try:
        return float(fill)
    except ValueError:
        # In version 3, xarray writes a float's eight bytes in base 64.
        return float(*struct.unpack("<d", base64.b64decode(fill)))
