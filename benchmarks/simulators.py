"""Well-known smooth engineering models, as tables of uniform inputs and exact outputs."""

import numpy as np
import pandas as pd


def borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    log_ratio = np.log(r / rw)
    resistance = log_ratio * (1 + 2 * L * Tu / (log_ratio * rw**2 * Kw) + Tu / Tl)
    return 2 * np.pi * Tu * (Hu - Hl) / resistance


def piston(M, S, V0, k, P0, Ta, T0):
    force = P0 * S + 19.62 * M - k * V0 / S
    gas = P0 * V0 * Ta / T0
    volume = S / (2 * k) * (np.sqrt(force**2 + 4 * k * gas) - force)
    return 2 * np.pi * np.sqrt(M / (k + S**2 * gas / volume**2))


def wing_weight(Sw, Wfw, A, sweep, q, taper, tc, Nz, Wdg, Wp):
    cosine = np.cos(np.radians(sweep))
    shape = (A / cosine**2) ** 0.6 * taper**0.04 * (100 * tc / cosine) ** -0.3
    return 0.036 * Sw**0.758 * Wfw**0.0035 * q**0.006 * shape * (Nz * Wdg) ** 0.49 + Sw * Wp


def circuit(Rb1, Rb2, Rf, Rc1, Rc2, beta):
    base = 12 * Rb2 / (Rb1 + Rb2)
    gain = beta * (Rc2 + 9)
    return ((base + 0.74) * gain + 11.35 * Rf + 0.74 * Rf * gain / Rc1) / (gain + Rf)


# Each function with the lower and upper ends of its inputs.
SIMULATORS = {
    "borehole": (
        borehole,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    "piston": (
        piston,
        [30, 0.005, 0.002, 1000, 90000, 290, 340],
        [60, 0.020, 0.010, 5000, 110000, 296, 360],
    ),
    "wing_weight": (
        wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1.0, 0.18, 6.0, 2500, 0.080],
    ),
    "circuit": (circuit, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
}


def simulate(name, rows):
    """A table with the target last, as the real tables have it."""
    function, low, high = SIMULATORS[name]
    inputs = np.random.default_rng(0).uniform(low, high, size=(rows, len(low)))
    table = pd.DataFrame(inputs).add_prefix("x")
    return table.assign(y=function(*inputs.T))
