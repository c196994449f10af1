"""What can be promised about a weighted selection, before any label is seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from labelwise.numerics.arrays import Floats

_SINGULAR = 1e-9


@dataclass(frozen=True)
class Coefficients:
    """The β of a sampling procedure in the sense of Definition C.4."""

    draws: int
    sum_beta: float
    max_beta_k: float
    gamma: float | None = None
    # For Algorithm 2: where the spectrum lies on every run.
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Certificate:
    """The spectrum of AᵀA for A_ij = √u_i·v_j(x_i), and the error bound that follows.

    Bounds are on the least-squares fit's expected excess error, as a multiple of the best fit's
    mean squared error. `bound` is Σβ·max βK/λ_min² at the spectrum reached; `worst_case_bound`
    uses the lower of Algorithm 2's `barriers`, which no run crosses. None means that none follows.
    """

    sampler: str
    dimension: int
    labels: int
    spectrum: tuple[float, float]
    barriers: tuple[float, float] | None
    draws: int | None
    gamma: float | None
    sum_beta: float | None
    max_beta_k: float | None
    definition_c4: bool
    bound: float | None
    worst_case_bound: float | None
    statement: str


def mix(runs: Sequence[Coefficients], shares: Sequence[float]) -> Coefficients:
    """Runs whose weights are averaged with `shares` are one procedure, so Lemma D.1 applies."""
    limits = None
    if all(run.limits for run in runs):
        low, high = np.array(shares) @ np.array([run.limits for run in runs])
        limits = (float(low), float(high))
    return Coefficients(
        draws=sum(run.draws for run in runs),
        sum_beta=sum(share * run.sum_beta for run, share in zip(runs, shares, strict=True)),
        max_beta_k=max(share * run.max_beta_k for run, share in zip(runs, shares, strict=True)),
        gamma=runs[0].gamma if len(runs) == 1 else None,
        limits=limits,
    )


def certify(
    vectors: Floats,
    weights: Floats,
    *,
    sampler: str,
    coefficients: Coefficients | None,
    epsilon: float | None = None,
    caveats: Sequence[str] = (),
) -> Certificate:
    """`vectors` is (labels, p), whitened on the pool. Any caveat voids the bound, and says why."""
    labels, dimension = vectors.shape
    weighted = vectors * np.sqrt(weights)[:, None]
    eigenvalues = np.linalg.eigvalsh(weighted.T @ weighted)
    low, high = max(0.0, float(eigenvalues[0])), float(eigenvalues[-1])
    reasons = list(caveats)
    if coefficients is None and not reasons:
        reasons.append(f"the {sampler} sampler is outside the paper's guarantee")
    if low < _SINGULAR:
        reasons.append("the chosen rows miss a direction of the basis")
    bound = worst_case = None
    holds = False
    if coefficients is not None and not reasons:
        bound = coefficients.sum_beta * coefficients.max_beta_k / low**2
        if coefficients.limits and coefficients.limits[0] > 0:
            worst_case = bound * (low / coefficients.limits[0]) ** 2
        holds = (
            0.75 <= low <= high <= 1.25
            and coefficients.sum_beta <= 1.25
            and coefficients.max_beta_k <= (epsilon or 1.0) / 2
        )
        statement = (
            f"The guarantee holds{', though it says little' if bound > 2 else ''}: at this "
            f"spectrum the expected excess error is at most {bound:.3g} times the best fit's mean "
            "squared error."
        )
    else:
        statement = f"No error bound follows: {'; '.join(reasons)}."
    return Certificate(
        sampler=sampler,
        dimension=dimension,
        labels=labels,
        spectrum=(low, high),
        barriers=coefficients.limits if coefficients else None,
        draws=coefficients.draws if coefficients else None,
        gamma=coefficients.gamma if coefficients else None,
        sum_beta=coefficients.sum_beta if coefficients else None,
        max_beta_k=coefficients.max_beta_k if coefficients else None,
        definition_c4=holds,
        bound=bound,
        worst_case_bound=worst_case,
        statement=statement,
    )


def for_network(certificate: Certificate, *, width: int, learned_from: int) -> Certificate:
    """The same certificate, in words that say what it means for a frozen hidden layer."""
    if certificate.bound is None:
        return certificate
    bound, worst = certificate.bound, certificate.worst_case_bound
    overall = "" if worst is None else f" (and {worst:.3g} over all runs)"
    statement = (
        f"The guarantee holds for the exported network{', though it says little' * (bound > 2)}. "
        f"Its {width} hidden units were learned from {learned_from:,} labels and then frozen, and "
        f"its outer layer was fitted to {certificate.labels:,} rows that were drawn for them. On "
        "this pool, its expected mean squared error exceeds that of the best outer layer for those "
        f"same hidden units by a share of at most {bound:.3g} at this spectrum{overall}. This says "
        "nothing about networks with other hidden units."
    )
    return replace(certificate, statement=statement)
