"""Gaussian processes as candidates, held out one label at a time."""

from dataclasses import dataclass, replace

import numpy as np

from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.candidate import Candidate, Problem, candidate
from labelwise.numerics.models.gp.evidence import Recipe, tune
from labelwise.numerics.models.gp.kernel import KernelModel
from labelwise.numerics.models.gp.posterior import regress

_NOISE_INPUTS = 24


@dataclass(frozen=True)
class GaussianProcess:
    recipe: Recipe

    def fit(self, problem: Problem, warp: Warp) -> Candidate:
        Z, y, rows, pilot = problem.Z, problem.y, problem.tuning, problem.pilot
        targets, clues = warp(y), np.empty((len(y), 0))
        if self.recipe.uneven_noise and pilot and problem.guesses is not None:
            inputs = np.argsort(-pilot.relevance, kind="stable")[:_NOISE_INPUTS]
            level = warp(np.clip(problem.guesses, y.min(), y.max()))
            clues = np.column_stack([level, problem.input_warp(Z)[:, inputs]]).clip(-4, 4)
            clues[:, 0] *= 2.5  # noise follows the predicted level more often than any one input
        known = problem.known_noise(warp)
        kernel, noise_slopes, inflation = tune(
            Z[rows],
            targets[rows],
            clues=clues[rows],
            warp=problem.input_warp,
            recipe=self.recipe,
            start=pilot,
            known_noise=known[rows],
        )
        noise = kernel.noise * np.exp(clues @ noise_slopes) + known
        anchors, weights, residuals = regress(kernel, Z, targets, noise)
        residuals[rows] *= inflation
        kernel = replace(kernel, noise=kernel.noise + float(np.median(known)))
        model = KernelModel.of(kernel, anchors, weights)
        return candidate(self.recipe.name, model, warp, targets, residuals)
