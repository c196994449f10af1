"""The registry: which candidates each learned family fits, and when."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.warping import Warp, input_warp, target_warps
from labelwise.numerics.models.boosting import BoostedTrees, Boosting
from labelwise.numerics.models.candidate import Candidate, Estimator, Problem
from labelwise.numerics.models.committee import Committee, GradientKernel, Networks
from labelwise.numerics.models.gp.evidence import Recipe
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel
from labelwise.numerics.models.gp.posterior import Covariance, nystrom
from labelwise.numerics.models.gp.wide_kernel import WideKernel, WideModel
from labelwise.numerics.models.kernels import GaussianProcess
from labelwise.numerics.models.network import Activation
from labelwise.numerics.models.wide import FocusedProcess, WideProcess

Family = Literal["auto", "network", "kernel"]

PLAIN = Recipe("Matérn kernel")
TWO_SCALES = Recipe(
    "two-scale kernel", smoothness=1.5, terms=2, additive=True, uneven_noise=True, sparse=True
)
MIXED = Recipe("learned-metric kernel", smoothness=1.5, terms=2, mixing=0.2, uneven_noise=True)
SMOOTH_MIXED = Recipe("learned-metric kernel", terms=2, mixing=0.3)
SPARSE_MIXED = replace(TWO_SCALES, name="learned-metric kernel", mixing=0.3)
SMOOTH = Recipe("Gaussian kernel", smoothness=np.inf, terms=2, bending=True)

MOST_NARROW_INPUTS = 192

_FEWEST_TO_COMPARE = 16
_FEWEST_FOR_TREES = 48


def _noiseless(_: Problem, fitted: list[Candidate]) -> bool:
    return fitted[0].member.error < 0.1


def _final(problem: Problem, _: list[Candidate]) -> bool:
    return problem.final


def _final_and_clear(problem: Problem, fitted: list[Candidate]) -> bool:
    """On noisy labels, a smooth kernel with a free metric flatters its held-out error."""
    return problem.final and min(_errors(problem, fitted)) < 0.65


def _final_with_labels(problem: Problem, _: list[Candidate]) -> bool:
    return problem.final and len(problem.y) > problem.Z.shape[1]


def _room_for_trees(problem: Problem, fitted: list[Candidate]) -> bool:
    is_rough = min(_errors(problem, fitted)) > 0.03
    return problem.final and len(problem.y) >= _FEWEST_FOR_TREES and is_rough


def _errors(problem: Problem, fitted: list[Candidate]) -> list[float]:
    return [float(np.sqrt(np.mean((problem.y - each.held_out) ** 2))) for each in fitted]


def _last_came_close(problem: Problem, fitted: list[Candidate]) -> bool:
    errors = _errors(problem, fitted)
    return problem.final and errors[-1] < 1.1 * min(errors[:-1])


class Step(NamedTuple):
    """Fit `estimator` to the target, or to its likeliest transform, `when` the fits so far ask."""

    estimator: Estimator
    transformed: bool = False
    when: Callable[[Problem, list[Candidate]], bool] = lambda *_: True


class Plan(NamedTuple):
    """`prior` makes the covariance before any label, from a sample of the pool.

    The `pilot` is fitted before the steps, and tells them which inputs matter.
    """

    steps: tuple[Step, ...]
    prior: Callable[[Floats, Activation, int, np.random.Generator], Covariance]
    pilot: Estimator = GaussianProcess(PLAIN)
    blends_pilot: bool = True


def _plain_prior(reference: Floats, *_: object) -> Kernel:
    return Kernel.untuned(input_warp(reference))


def _wide_prior(reference: Floats, *_: object) -> WideKernel:
    return WideKernel.untuned(input_warp(reference), reference)


def _network_prior(
    reference: Floats, activation: Activation, width: int, rng: np.random.Generator
) -> GradientKernel:
    return GradientKernel.untrained(input_warp(reference), activation, width, rng)


_KERNELS = (
    Step(GaussianProcess(TWO_SCALES), transformed=True),
    Step(GaussianProcess(MIXED)),
    Step(GaussianProcess(SMOOTH), transformed=True, when=_noiseless),
    Step(GaussianProcess(SMOOTH_MIXED), transformed=True, when=_final_and_clear),
    Step(GaussianProcess(SPARSE_MIXED), transformed=True, when=_final_and_clear),
)
_RIVALS = (
    Step(Networks(decay=0.2), when=_final),
    Step(Networks(decay=0.6, other_shape=True), when=_last_came_close),
    Step(Boosting(), transformed=True, when=_room_for_trees),
)
_WIDE_KERNELS = (Step(FocusedProcess(), transformed=True),)
_WIDE_RIVALS = (Step(Networks(decay=0.2), when=_final_with_labels),)
_NETWORKS = (Step(Networks(decay=0.3)), Step(Networks(decay=0.08), transformed=True))

MODELS = (KernelModel, Committee, BoostedTrees, WideModel)
FAMILIES: dict[Family, Plan] = {
    "auto": Plan(_KERNELS + _RIVALS, _plain_prior),
    "kernel": Plan(_KERNELS, _plain_prior),
    "network": Plan(_NETWORKS, _network_prior, blends_pilot=False),
}
WIDE_FAMILIES: dict[Family, Plan] = {
    "auto": Plan(_WIDE_KERNELS + _WIDE_RIVALS, _wide_prior, WideProcess()),
    "kernel": Plan(_WIDE_KERNELS, _wide_prior, WideProcess()),
    "network": FAMILIES["network"]._replace(pilot=WideProcess()),
}


def plan_for(family: Family, inputs: int) -> Plan:
    return (FAMILIES if inputs <= MOST_NARROW_INPUTS else WIDE_FAMILIES)[family]


def fit_candidates(problem: Problem, plan: Plan, *, zero: float) -> list[Candidate]:
    warps = target_warps(problem.y, zero)
    plain = plan.pilot.fit(problem, warps[0])
    enough = len(problem.y) >= _FEWEST_TO_COMPARE
    if np.ptp(problem.y) == 0 or (plan.blends_pilot and not enough):
        return [plain]
    kernel = plain.member.model.covariance
    assert kernel is not None
    pilot = kernel if isinstance(kernel, Kernel) else None
    problem = replace(problem, pilot=pilot, guesses=plain.held_out)
    bent = _likeliest_warp(problem, kernel, warps) if enough else warps[0]
    fitted = [plain]
    for step in plan.steps:
        if step.when(problem, fitted):
            fitted.append(step.estimator.fit(problem, bent if step.transformed else warps[0]))
    return fitted if plan.blends_pilot else fitted[1:]


def _likeliest_warp(problem: Problem, kernel: Covariance, warps: list[Warp]) -> Warp:
    """The warp of highest evidence under `kernel`, up to the kernel's overall size."""
    y = problem.y[problem.tuning]
    root = nystrom(kernel, kernel.embed(problem.Z[problem.tuning]), noise=kernel.noise).root

    def loss(warp: Warp) -> float:
        misfit = np.square(warp(y) @ root).sum() + 1e-300
        return float(np.log(misfit) / 2 + np.log(warp.stretch(y)).mean())

    return min(warps, key=loss)
