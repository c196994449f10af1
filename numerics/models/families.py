"""The registry: which candidates each learned family fits, and when."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from labelwise.numerics.features.warping import Warp, target_warps
from labelwise.numerics.models.candidate import Candidate, Estimator, Problem
from labelwise.numerics.models.committee import Committee, GradientKernel, Networks
from labelwise.numerics.models.gp.evidence import Recipe
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel
from labelwise.numerics.models.gp.posterior import Covariance, nystrom
from labelwise.numerics.models.kernels import GaussianProcess
from labelwise.numerics.models.network import Activation

Family = Literal["auto", "network", "kernel"]

PLAIN = Recipe("Matérn kernel")
TWO_SCALES = Recipe("two-scale kernel", smoothness=1.5, terms=2, additive=True, uneven_noise=True)
MIXED = Recipe("learned-metric kernel", smoothness=1.5, terms=2, mixing=0.2, uneven_noise=True)
SMOOTH_MIXED = Recipe("learned-metric kernel", terms=2, mixing=0.3)
SMOOTH = Recipe("Gaussian kernel", smoothness=np.inf, terms=2, bending=True)

_FEWEST_TO_COMPARE = 16


def _noiseless(_: Problem, fitted: list[Candidate]) -> bool:
    return fitted[0].member.error < 0.1


def _final(problem: Problem, _: list[Candidate]) -> bool:
    return problem.final


def _last_came_close(problem: Problem, fitted: list[Candidate]) -> bool:
    errors = [np.linalg.norm(problem.y - each.held_out) for each in fitted]
    return problem.final and bool(errors[-1] < 1.1 * min(errors[:-1]))


class Step(NamedTuple):
    """Fit `estimator` to the target, or to its likeliest transform, `when` the fits so far ask."""

    estimator: Estimator
    transformed: bool = False
    when: Callable[[Problem, list[Candidate]], bool] = lambda *_: True


class Plan(NamedTuple):
    """`prior` is the covariance before any label; `blends_pilot` keeps the plain kernel."""

    steps: tuple[Step, ...]
    prior: Callable[[Warp, Activation, int, np.random.Generator], Covariance]
    blends_pilot: bool = True


_KERNELS = (
    Step(GaussianProcess(TWO_SCALES), transformed=True),
    Step(GaussianProcess(MIXED)),
    Step(GaussianProcess(SMOOTH), transformed=True, when=_noiseless),
    Step(GaussianProcess(SMOOTH_MIXED), transformed=True, when=_final),
)
_RIVALS = (
    Step(Networks(decay=0.2), when=_final),
    Step(Networks(decay=0.6, other_shape=True), when=_last_came_close),
)
_NETWORKS = (Step(Networks(decay=0.3)), Step(Networks(decay=0.08), transformed=True))

MODELS = (KernelModel, Committee)
FAMILIES: dict[Family, Plan] = {
    "auto": Plan(_KERNELS + _RIVALS, lambda warp, *_: Kernel.untuned(warp)),
    "kernel": Plan(_KERNELS, lambda warp, *_: Kernel.untuned(warp)),
    "network": Plan(_NETWORKS, GradientKernel.untrained, blends_pilot=False),
}


def fit_candidates(problem: Problem, plan: Plan, *, zero: float) -> list[Candidate]:
    """A plain kernel comes first in every family: it tells the rest which inputs matter."""
    warps = target_warps(problem.y, zero)
    plain = GaussianProcess(PLAIN).fit(problem, warps[0])
    enough = len(problem.y) >= _FEWEST_TO_COMPARE
    if np.ptp(problem.y) == 0 or (plan.blends_pilot and not enough):
        return [plain]
    pilot = plain.member.model.covariance
    assert isinstance(pilot, Kernel)
    problem = replace(problem, pilot=pilot, guesses=plain.held_out)
    bent = _likeliest_warp(problem, pilot, warps) if enough else warps[0]
    fitted = [plain]
    for step in plan.steps:
        if step.when(problem, fitted):
            fitted.append(step.estimator.fit(problem, bent if step.transformed else warps[0]))
    return fitted if plan.blends_pilot else fitted[1:]


def _likeliest_warp(problem: Problem, kernel: Kernel, warps: list[Warp]) -> Warp:
    """The warp of highest evidence under `kernel`, up to the kernel's overall size."""
    y = problem.y[problem.tuning]
    root = nystrom(kernel, kernel.embed(problem.Z[problem.tuning]), noise=kernel.noise).root

    def loss(warp: Warp) -> float:
        misfit = np.square(warp(y) @ root).sum() + 1e-300
        return float(np.log(misfit) / 2 + np.log(warp.stretch(y)).mean())

    return min(warps, key=loss)
