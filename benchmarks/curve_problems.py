"""Simulators whose output is a curve. Each maps rows in the unit cube to (rows, points)."""

from collections.abc import Callable

import numpy as np

TIME = np.linspace(0, 10, 300)


def _scaled(U: np.ndarray, *ranges: tuple[float, float]) -> list[np.ndarray]:
    return [low + (high - low) * U[:, [i]] for i, (low, high) in enumerate(ranges)]


def damped(U: np.ndarray) -> np.ndarray:
    """A ringing of given amplitude, decay rate and frequency: 1.6 to 4.8 periods."""
    amplitude, decay, frequency = _scaled(U, (0.5, 2), (0.1, 0.6), (1, 3))
    return amplitude * np.exp(-decay * TIME) * np.cos(frequency * TIME)


def spring(U: np.ndarray) -> np.ndarray:
    """A mass on a damped spring, let go from 1. No single input sets the frequency."""
    mass, damping, stiffness = _scaled(U, (0.7, 2), (0.2, 1), (2, 8))
    decay = damping / (2 * mass)
    frequency = np.sqrt(stiffness / mass - decay**2)
    phase = frequency * TIME
    return np.exp(-decay * TIME) * (np.cos(phase) + decay / frequency * np.sin(phase))


def spectrum(U: np.ndarray) -> np.ndarray:
    """Two Lorentzian peaks that move and widen."""
    first, second, width, ratio = _scaled(U, (2.5, 4), (6, 7), (0.4, 0.9), (0.3, 1.5))
    return 1 / (1 + ((TIME - first) / width) ** 2) + ratio / (1 + ((TIME - second) / width) ** 2)


def reaction(U: np.ndarray) -> np.ndarray:
    """The intermediate of two first-order steps. Two of the six inputs do nothing."""
    forward, onward, heat, feed = _scaled(U, (0.8, 2), (0.1, 0.5), (-0.5, 0.5), (1, 3))
    fast, slow = forward * np.exp(heat), onward * np.exp(heat / 2)
    return feed * fast / (fast - slow) * (np.exp(-slow * TIME) - np.exp(-fast * TIME))


def switch(U: np.ndarray) -> np.ndarray:
    """A capacitor that charges after a delay, up to a clamp: a curve with two kinks."""
    delay, rate, clamp = _scaled(U, (1, 3), (0.3, 1.5), (0.6, 1))
    return np.minimum(1 - np.exp(-rate * np.maximum(TIME - delay, 0)), clamp)


# The simulator, its number of inputs, and the deviation of the noise on each point.
PROBLEMS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int, float]] = {
    "damped": (damped, 3, 0.0),
    "spring": (spring, 3, 0.0),
    "spectrum": (spectrum, 4, 0.0),
    "reaction": (reaction, 6, 0.0),
    "switch": (switch, 3, 0.0),
    "noisy damped": (damped, 3, 0.03),
}
