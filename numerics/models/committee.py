"""Small two-layer networks, each trained without one fold of the labels, then averaged."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from labelwise.numerics.arrays import Floats, cached_tiles
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.candidate import Candidate, Problem, candidate
from labelwise.numerics.models.gp.kernel import ROUGH_NOISE
from labelwise.numerics.models.network import Activation, Network, activate, soft_clip

DEFAULT_WIDTH = 40

_FOLDS = 5
_STAGES = 3
_GAUSS_NEWTON_LABELS = 1024
_GAUSS_NEWTON_STEPS = 30
_ADAM_STEPS = 4000
_BATCH = 256
_LEARNING_RATE = 0.25
# A network would follow a stray input without bound, so inputs are squeezed within so many
# deviations. That bends them a little, which only a nearly exact fit would notice.
_CLIP, _EXACT_ERROR = 6.0, 0.01


@dataclass(frozen=True)
class GradientKernel:
    """Inner products of a network's gradients with respect to its weights, never formed.

    `weights` is (inputs + 2, width): W, then b, then a. The network reads warp(Z)·scales.
    """

    warp: Warp
    scales: Floats
    weights: Floats
    activation: Activation
    noise: float

    @classmethod
    def untrained(
        cls, warp: Warp, activation: Activation, width: int, rng: np.random.Generator
    ) -> Self:
        inputs = len(warp.centre)
        weights = initial_weights(inputs, width, rng)
        return cls(warp, np.full(inputs, inputs**-0.5), weights, activation, 1.0)

    def embed(self, Z: Floats) -> Floats:
        inputs = _with_ones(self.warp(Z) * self.scales)
        _, hidden, slopes = _forward(inputs, self.weights, self.activation)
        return np.hstack([slopes, hidden, inputs])

    def between(self, points: Floats, others: Floats) -> Floats:
        slopes, hidden, inputs = (points[:, part] @ others[:, part].T for part in self._parts())
        return slopes * inputs + hidden + 1

    def diagonal(self, points: Floats) -> Floats:
        slopes, hidden, inputs = (np.square(points[:, part]).sum(axis=1) for part in self._parts())
        return np.asarray(slopes * inputs + hidden + 1)

    def _parts(self) -> tuple[slice, slice, slice]:
        width = self.weights.shape[1]
        return slice(width), slice(width, 2 * width), slice(2 * width, None)


@dataclass(frozen=True)
class Committee:
    """The folds' networks side by side as one; `covariance` is that of the first."""

    covariance: GradientKernel
    network: Network

    def predict(self, Z: Floats) -> Floats:
        net, output = self.network, np.empty(len(Z))
        precision = "float32" if self.covariance.noise > ROUGH_NOISE else "float64"
        W, b, a = (np.asarray(part, precision) for part in (net.W, net.b, net.a))
        net, inputs = replace(net, W=W, b=b, a=a), np.asarray(self.covariance.warp(Z), precision)
        for tile in cached_tiles(len(Z), len(a)):
            output[tile] = net.predict(inputs[tile])
        return output


class _Net(NamedTuple):
    weights: Floats
    offset: float


def initial_weights(inputs: int, width: int, rng: np.random.Generator) -> Floats:
    return np.vstack([rng.normal(size=(inputs + 1, width)), 0.5 * rng.normal(size=width)])


@dataclass(frozen=True)
class Networks:
    """The weight decay is `decay` times the mean squared error.

    That is first the pilot's, then the networks' own for as long as it keeps falling. Inputs that
    the pilot finds irrelevant decay more. `other_shape` swaps a saturating activation for an
    unbounded one, or the reverse.
    """

    decay: float
    other_shape: bool = False

    def fit(self, problem: Problem, warp: Warp) -> Candidate:
        assert problem.guesses is not None
        Z, targets, activation, rng = problem.Z, warp(problem.y), problem.activation, problem.rng
        if self.other_shape:
            activation = "swish" if activation in ("sigmoid", "tanh") else "tanh"
        error = float(np.mean((targets - warp(problem.guesses)) ** 2))
        relevance = problem.pilot.relevance if problem.pilot else np.ones(Z.shape[1])
        scales = np.sqrt(relevance / relevance.sum())
        clip = _CLIP if error > _EXACT_ERROR else 0.0
        inputs = _with_ones(soft_clip(problem.input_warp(Z), clip) * scales)
        folds = rng.permutation(len(Z)) % _FOLDS
        nets = [_Net(initial_weights(len(scales), problem.width, rng), 0) for _ in set(folds)]
        train = _gauss_newton if len(Z) <= _GAUSS_NEWTON_LABELS else _adam
        for _ in range(_STAGES):
            penalty, residuals = max(self.decay * error, 1e-9), np.empty(len(Z))
            for fold, net in enumerate(nets):
                held = folds == fold
                net = nets[fold] = train(inputs[~held], targets[~held], net, activation, penalty)
                residuals[held] = targets[held] - _forward(inputs[held], net.weights, activation)[0]
                residuals[held] -= net.offset
            guess, error = error, float(np.mean(residuals**2))
            if error > 0.7 * guess:
                break
        joined = np.hstack([net.weights for net in nets])
        offset = float(np.mean([net.offset for net in nets]))
        outputs = joined[-1] / np.sqrt(len(nets))
        network = Network(scales[:, None] * joined[:-2], joined[-2], outputs, offset, activation)
        gradients = GradientKernel(problem.input_warp, scales, nets[0].weights, activation, penalty)
        model = Committee(gradients, replace(network, clip=clip))
        return candidate(f"{activation} networks", model, warp, targets, residuals)


def _with_ones(inputs: Floats) -> Floats:
    return np.column_stack([inputs, np.ones(len(inputs))])


def _forward(
    inputs: Floats, weights: Floats, activation: Activation
) -> tuple[Floats, Floats, Floats]:
    """The output less its offset, and its derivatives by a and by each unit's input."""
    hidden, slopes = activate(inputs @ weights[:-1], activation)
    unit = weights.shape[1] ** -0.5
    hidden *= unit
    slopes *= unit * weights[-1]
    return hidden @ weights[-1], hidden, slopes


def _gauss_newton(
    inputs: Floats, targets: Floats, net: _Net, activation: Activation, penalty: float
) -> _Net:
    """Levenberg–Marquardt, solved in the labels' dimension so that width costs little."""

    def evaluate(net: _Net) -> tuple[float, Floats, Floats, Floats]:
        output, hidden, slopes = _forward(inputs, net.weights, activation)
        misses = targets - output - net.offset
        size = np.square(net.weights).sum() + net.offset**2
        return misses @ misses + penalty * size, misses, hidden, slopes

    products, damping = inputs @ inputs.T, min(3.0, 300 * penalty)
    loss, misses, hidden, slopes = evaluate(net)
    for _ in range(_GAUSS_NEWTON_STEPS):
        gram = slopes @ slopes.T.copy()
        gram *= products
        last_layer = _with_ones(hidden)
        gram += last_layer @ last_layer.T.copy()
        gram.flat[:: len(gram) + 1] += penalty + damping
        shrink = penalty / (penalty + damping)
        linear = np.einsum("ij,ij->i", inputs @ net.weights[:-1], slopes) + targets - misses
        factor, _ = lapack.dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)
        dual = lapack.dpotrs(factor, misses + shrink * linear, lower=True)[0]
        step = np.vstack([inputs.T @ (slopes * dual[:, None]), dual @ hidden])
        trial = _Net((1 - shrink) * net.weights + step, (1 - shrink) * net.offset + dual.sum())
        outcome = evaluate(trial)
        if outcome[0] < loss:
            net, (loss, misses, hidden, slopes), damping = trial, outcome, damping / 2.5
        else:
            damping *= 4
    return net


def _adam(
    inputs: Floats, targets: Floats, net: _Net, activation: Activation, penalty: float
) -> _Net:
    """Adam in single precision, for more labels than a Gauss–Newton step can afford."""
    batches = max(1, len(inputs) // _BATCH)
    # Strided, so that each batch holds rows from every round.
    rows = [inputs[first::batches].astype(np.float32) for first in range(batches)]
    wanted = [targets[first::batches].astype(np.float32) for first in range(batches)]
    flat = np.append(net.weights, net.offset).astype(np.float32)
    weights = flat[:-1].reshape(net.weights.shape)
    momentum, square = np.zeros_like(flat), np.zeros_like(flat)
    for step in range(_ADAM_STEPS):
        batch = rows[step % batches]
        output, hidden, slopes = _forward(batch, weights, activation)
        excess = output + flat[-1] - wanted[step % batches]
        first_layer = batch.T @ (slopes * excess[:, None])
        gradient = np.concatenate([first_layer.ravel(), excess @ hidden, excess.sum(keepdims=True)])
        gradient += penalty / batches * flat
        gradient += 1e-12  # keeps idle weights from turning subnormal, which is slow
        momentum += 0.1 * (gradient - momentum)
        square += 0.01 * (gradient * gradient - square)
        rate = _LEARNING_RATE * min(step / 100, 1 - step / _ADAM_STEPS)
        flat -= rate * momentum / (np.sqrt(square) + 1e-6)
    return _Net(weights.astype(np.float64), float(flat[-1]))
