"""How the size of a model's errors varies with its predictions."""

import numpy as np

from labelwise.numerics.arrays import Floats

_KNOTS = 9


def residual_sizes(held_out: Floats, residuals: Floats, mass: Floats) -> Floats:
    """(2, knots): predictions, and the mean absolute residual near each. Always positive."""
    order = np.argsort(held_out, kind="stable")
    misses, mass = np.abs(residuals[order]), mass[order]
    places, knot_places = np.linspace(0, 1, len(mass)), np.linspace(0.02, 0.98, _KNOTS)
    reach = max(0.07, 15 / len(mass))
    nearness = np.exp(-0.5 * ((knot_places[:, None] - places) / reach) ** 2) * mass + 1e-300
    sizes = 0.97 * nearness @ misses / nearness.sum(axis=1) + 0.03 * np.average(
        misses, weights=mass
    )
    return np.array(
        [np.interp(knot_places, places, held_out[order]), sizes + np.finfo(np.float64).tiny]
    )
