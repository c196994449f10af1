"""The two-layer network f(x) = m^(-1/2) Σ a_r φ(w_rᵀx + b_r) + c."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from labelwise.numerics.arrays import Floats, tiles

Activation = Literal["relu", "sigmoid", "swish", "tanh", "polynomial"]

_TILE_ROWS = 2048


def activate(z: Floats, activation: Activation, degree: int = 2) -> tuple[Floats, Floats]:
    """φ(z) and φ′(z). The polynomial activation is (1 + z/q)^q, for q = `degree`."""
    if activation == "polynomial":
        base = 1 + z / degree
        slope = base ** (degree - 1)
        return slope * base, slope
    if activation == "swish":
        swish = z * (gate := _logistic(z))
        return swish, gate + swish * (1 - gate)
    value = _activated(z, activation, degree)
    if activation == "relu":
        return value, (z > 0).astype(z.dtype)
    return value, 1 - value * value if activation == "tanh" else value * (1 - value)


def _activated(z: Floats, activation: Activation, degree: int) -> Floats:
    """φ(z) alone, since predicting needs no slope."""
    if activation == "polynomial":
        return activate(z, activation, degree)[0]
    if activation == "relu":
        return np.maximum(z, 0)
    if activation == "tanh":
        return np.tanh(z)
    return _logistic(z) if activation == "sigmoid" else z * _logistic(z)


def _logistic(z: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * z))  # which cannot overflow


def soft_clip(inputs: Floats, limit: float) -> Floats:
    """limit·tanh(z/limit), which tames outliers. A limit of 0 leaves the inputs alone."""
    return limit * np.tanh(inputs / limit) if limit else inputs


@dataclass(frozen=True)
class Network:
    """A network over encoded inputs: W is (inputs, m); b and a are (m,)."""

    W: Floats
    b: Floats
    a: Floats
    c: float
    activation: Activation
    degree: int = 2
    clip: float = 0.0

    def predict(self, inputs: Floats) -> Floats:
        """Map (rows, inputs) to (rows,)."""
        output = np.empty(len(inputs))
        for tile in tiles(len(inputs), _TILE_ROWS):
            output[tile] = self._hidden(inputs[tile]) @ self.a
        output /= np.sqrt(len(self.a))
        return output + self.c

    def features(self, inputs: Floats) -> Floats:
        """(rows, m + 1): the hidden units and a constant, in which the network is linear."""
        return np.column_stack([self._hidden(inputs), np.ones(len(inputs))])

    def with_outer_layer(self, coefficients: Floats) -> "Network":
        """The network that computes `features(inputs) @ coefficients`."""
        return replace(self, a=coefficients[:-1] * np.sqrt(len(self.a)), c=float(coefficients[-1]))

    def _hidden(self, inputs: Floats) -> Floats:
        z = soft_clip(inputs, self.clip) @ self.W + self.b
        return _activated(z, self.activation, self.degree)
