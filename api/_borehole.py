"""The borehole model (Morris, Mitchell and Ylvisaker 1993): water flow between two aquifers."""

from typing import Any

import numpy as np

INPUTS = """\
rw = {distribution = "uniform", low = 0.05, high = 0.15}     # the borehole's radius, m
r = {distribution = "log-uniform", low = 100, high = 50000}  # the radius of influence, m
Tu = {distribution = "uniform", low = 63070, high = 115600}  # upper transmissivity, m²/year
Hu = {distribution = "uniform", low = 990, high = 1110}      # upper head, m
Tl = {distribution = "uniform", low = 63.1, high = 116}      # lower transmissivity, m²/year
Hl = {distribution = "uniform", low = 700, high = 820}       # lower head, m
L = {distribution = "uniform", low = 1120, high = 1680}      # the borehole's length, m
Kw = {distribution = "uniform", low = 9855, high = 12045}    # its conductivity, m/year
"""


def flow(rw: Any, r: Any, Tu: Any, Hu: Any, Tl: Any, Hl: Any, L: Any, Kw: Any) -> Any:
    """In m³/year, for numbers or arrays."""
    reach = np.log(r / rw)
    resistance = reach * (1 + 2 * L * Tu / (reach * rw**2 * Kw) + Tu / Tl)
    return 2 * np.pi * Tu * (Hu - Hl) / resistance
