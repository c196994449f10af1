"""W recovery: fit one two-layer network to a model's predictions on unlabeled rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from labelwise.numerics.arrays import Floats, RowFunction, stream
from labelwise.numerics.network import Activation, Network, activate


@dataclass(frozen=True)
class Recovery:
    """A network, and its RMS gap to the teacher on pool rows that it was not trained on."""

    network: Network
    residual: float
    relative_residual: float


def recover_network(
    teacher: RowFunction,
    inputs: Floats,
    *,
    activation: Activation = "swish",
    width: int | None = None,
    strict: bool = False,
    degree: int = 2,
    tolerance: float | None = None,
    seed: int = 0,
) -> Recovery:
    """Fit a network to `teacher` on `inputs`, a (rows, d) sample of the encoded pool."""
    rng = stream(seed, "recovery")
    rows = inputs[rng.permutation(len(inputs))[:2500]]
    values = teacher(rows)
    held = max(1, len(rows) // 5)
    offset, scale = 0.0 if strict else float(values.mean()), float(values.std()) or 1.0
    x, y = rows[held:], (values[held:] - offset) / scale
    d, m = x.shape[1], width or 24
    signs = np.resize([1.0, -1.0], m)

    def unpack(theta: Floats) -> Network:
        W, b, a, c = np.split(theta, [d * m, d * m + m, d * m + 2 * m])
        return Network(W.reshape(d, m), b, a, float(c[0]), activation, degree)

    def loss(theta: Floats) -> tuple[float, Floats]:
        net = unpack(theta)
        hidden, slope = activate(x @ net.W + net.b, activation, degree)
        gap = hidden @ net.a / m**0.5 + net.c - y
        back = slope * np.outer(gap, net.a / m**0.5)
        rest = np.r_[back.sum(0), gap @ hidden / m**0.5, gap.sum()] * (not strict)
        return float(gap @ gap) / 2, np.r_[(x.T @ back).ravel(), rest]

    start = np.r_[rng.normal(size=d * m) / d**0.5, np.zeros(m), signs, 0.0]
    net = unpack(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x)
    net = replace(net, a=net.a * scale, c=net.c * scale + offset)
    residual = float(np.sqrt(np.mean((net.predict(rows[:held]) - values[:held]) ** 2)))
    return Recovery(net, residual, residual / scale)
