"""One weight for each labelled row from all the rounds, and the certificate that they earn."""

from collections.abc import Collection, Sequence

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.sampling.certificate import Certificate, certify, mix
from labelwise.storage.study.folder import Round


def _effort(each: Round) -> float:
    """Draws per pool row that the round covered."""
    draws = each.coefficients.draws if each.coefficients else len(each.rows)
    return draws / (each.pool_rows - each.start)


def combined_weights(rounds: Sequence[Round], rows: Ints, pool_rows: int) -> Floats:
    """Each round estimates pool means on its own, so their average does; more draws weigh more."""
    weighted, efforts = np.zeros(len(rows)), np.zeros(len(rows))
    for each in rounds:
        weighted += _effort(each) * np.array([each.weights.get(row, 0.0) for row in rows.tolist()])
        efforts += _effort(each) * ((rows >= each.start) & (rows < each.pool_rows))
    return weighted / np.where(efforts > 0, efforts, 1.0) / pool_rows


def certify_rounds(
    rounds: Sequence[Round],
    vectors: Floats,
    weights: Floats,
    *,
    family_key: str,
    caveats: Collection[str] = (),
) -> Certificate:
    rounds = [each for each in rounds if each.weights]
    reasons = [*caveats, *(each.caveat for each in rounds if each.caveat)]
    if any(each.family_key != family_key for each in rounds):
        reasons.append("some rows were chosen for another family or a smaller pool")
    runs = [each.coefficients for each in rounds if each.coefficients]
    efforts = np.array([_effort(each) for each in rounds])
    whole = rounds and len(runs) == len(rounds)
    return certify(
        vectors,
        weights,
        sampler=" and ".join(dict.fromkeys(each.sampler for each in rounds)) or "no",
        coefficients=mix(runs, (efforts / efforts.sum()).tolist()) if whole else None,
        epsilon=min((each.epsilon for each in rounds if each.epsilon), default=None),
        caveats=list(dict.fromkeys(reasons)),
    )
