"""Decision trees: grown by scikit-learn, then stored and evaluated as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, cached_tiles, tiles

_STEPS_BETWEEN_CHECKS = 4
_TILE_ANSWERS = 2**19


@dataclass(frozen=True)
class Trees:
    """The nodes of all the trees, end to end.

    A row goes to children[node, Z[splits[node]] > thresholds[node]]; a leaf is its own child.
    `values` is (nodes, outputs).
    """

    roots: Ints
    splits: Ints
    thresholds: Floats
    children: Ints
    values: Floats

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> Self:
        starts = np.cumsum([0, *(len(part.splits) for part in parts[:-1])], dtype=np.int32)
        return cls(
            np.concatenate([part.roots + at for part, at in zip(parts, starts, strict=True)]),
            np.concatenate([part.splits for part in parts]),
            np.concatenate([part.thresholds for part in parts]),
            np.concatenate([part.children + at for part, at in zip(parts, starts, strict=True)]),
            np.concatenate([part.values for part in parts]),
        )

    def predict(self, Z: Floats) -> Floats:
        """The mean over the trees, as (rows, outputs)."""
        output = np.empty((len(Z), self.values.shape[1]))
        for tile in cached_tiles(len(Z), len(self.roots)):
            output[tile] = self.values.take(self._leaves(Z[tile]), axis=0).mean(axis=0)
        return output

    def predict_shallow(self, Z: Floats) -> Floats:
        """The first output of `predict`, for trees of at most 8 levels.

        Putting every question to every row is several times quicker than following each path.
        """
        levels = [self.roots[:, None]]
        while len(levels) == 1 or (self.children[levels[-1], 0] != levels[-1]).any():
            levels.append(self.children[levels[-1]].reshape(len(self.roots), -1))
        values = self.values[levels.pop(), 0]
        firsts = np.arange(0, values.size, values.shape[1])[:, None]
        # Rounded down, a threshold parts single-precision cells just as it did.
        limits = self.thresholds.astype(np.float32)
        limits = np.where(limits > self.thresholds, np.nextafter(limits, -np.inf), limits)
        output = np.empty(len(Z))
        for tile in tiles(len(Z), max(256, _TILE_ANSWERS // values.size)):
            columns = Z[tile].T.astype(np.float32, order="C")
            answers = (columns[self.splits[nodes]] > limits[nodes, None] for nodes in levels[::-1])
            leaves = next(answers).view(np.uint8)
            for height, above in enumerate(answers, 1):
                left, right = leaves[:, ::2], leaves[:, 1::2]
                leaves = left + above.view(np.uint8) * (right + 2**height - left)
            output[tile] = values.take(firsts + leaves[:, 0]).mean(axis=0)
        return output

    def _leaves(self, Z: Floats) -> Ints:
        """(trees, rows)."""
        cells, children = Z.astype(np.float32).ravel(), self.children.ravel()
        leaves = np.repeat(self.roots, len(Z))
        starts = np.tile(np.arange(len(Z)) * Z.shape[1], len(self.roots))
        moving, nodes = np.arange(len(leaves)), leaves
        while len(moving):
            for _ in range(_STEPS_BETWEEN_CHECKS):
                above = cells.take(starts + self.splits.take(nodes)) > self.thresholds.take(nodes)
                nodes = children.take(2 * nodes + above)
            leaves[moving] = nodes
            inner = np.flatnonzero(children.take(2 * nodes) != nodes)
            moving, nodes, starts = moving.take(inner), nodes.take(inner), starts.take(inner)
        return leaves.reshape(len(self.roots), len(Z))


def tree_arrays(nodes: Any) -> Trees:
    """From a scikit-learn tree's `tree_`."""
    children = np.column_stack([nodes.children_left, nodes.children_right])
    children = np.where(children < 0, np.arange(len(children))[:, None], children)
    return Trees(
        np.zeros(1, np.int32),
        np.maximum(nodes.feature, 0).astype(np.int32),
        nodes.threshold,
        children.astype(np.int32),
        nodes.value[:, :, 0].astype(np.float32),
    )


def grow_trees(
    Z: Floats, Y: Floats, *, count: int, tried_inputs: int, leaf: int = 1, rng: np.random.Generator
) -> tuple[Trees, Floats]:
    """Trees for (rows, outputs) `Y`, and each input's share of the error that they remove."""
    import sklearn
    from sklearn import tree

    state, inputs = np.random.RandomState(rng.integers(2**32)), Z.astype(np.float32)
    parts, importance = [], np.zeros(Z.shape[1])
    with sklearn.config_context(skip_parameter_validation=True):
        for _ in range(count):
            grower = tree.ExtraTreeRegressor(
                max_features=tried_inputs, min_samples_leaf=leaf, random_state=state
            )
            nodes = grower.fit(inputs, Y, check_input=False).tree_
            parts.append(tree_arrays(nodes))
            importance += nodes.compute_feature_importances()
    return Trees.join(parts), importance / count
