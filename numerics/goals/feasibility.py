"""How likely a row is to get a label, judged by the rows tried before it."""

import numpy as np

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.models.network import soft_clip

_NEIGHBOURS = 5
_TILE_CELLS = 2**21


def success_chances(candidates: Floats, labelled: Floats, failed: Floats) -> Floats:
    """The smoothed share of labelled rows among each candidate's nearest tried rows.

    Inputs on which failed and labelled rows differ count for more in the distance.
    """
    tried = soft_clip(np.concatenate([labelled, failed]), 5)
    succeeded = np.arange(len(tried)) < len(labelled)
    good, bad = tried[succeeded], tried[~succeeded]
    scales = 0.25 + np.abs(good.mean(axis=0) - bad.mean(axis=0))
    tried *= scales
    count, step = min(_NEIGHBOURS, len(tried)), max(1, _TILE_CELLS // len(tried))
    successes = []
    for tile in tiles(len(candidates), step):
        points = soft_clip(candidates[tile], 5) * scales
        distances = np.einsum("ij,ij->i", tried, tried) - 2 * points @ tried.T
        successes.append(succeeded[np.argpartition(distances, count - 1)[:, :count]].sum(axis=1))
    return np.asarray((np.concatenate(successes) + 0.25 * succeeded.mean()) / (count + 0.25))
