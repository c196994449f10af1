"""A network's hidden layer, as it was frozen before a certified round was drawn for it."""

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.models.network import Activation, Network


class HiddenLayer(BaseModel, frozen=True):
    # Names the pool and the settings that it was made for.
    key: str
    # The labels that it was learned from.
    labels: int
    W: list[list[float]]
    b: list[float]
    activation: Activation
    degree: int
    clip: float
    # Makes the hidden units, and a constant after them, orthonormal on the pool.
    whitening: list[list[float]] = []

    def network(self) -> Network:
        """With an outer layer of zeros."""
        W, b = np.array(self.W), np.array(self.b)
        return Network(W, b, np.zeros(len(b)), 0.0, self.activation, self.degree, self.clip)
