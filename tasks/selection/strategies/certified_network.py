"""The paper's guarantee for a network: learn a hidden layer, freeze it, and draw rows for it.

Given the earlier rounds, the hidden units are a fixed basis. So a round that is drawn for them
bounds the error of the outer layer that is fitted to it, against the best outer layer.
"""

from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.censoring import Censored
from labelwise.numerics.recovery.recover import recover_hidden_layer
from labelwise.numerics.sampling import bss
from labelwise.numerics.sampling.certificate import Certificate, for_network
from labelwise.storage.pool.stored import SAMPLE_ROWS
from labelwise.storage.records import key_of
from labelwise.storage.study.folder import Round
from labelwise.storage.study.hidden_layer import HiddenLayer
from labelwise.tasks.model.families.frozen_network import OuterLayer
from labelwise.tasks.model.families.protocol import Fitter
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.model.weighting import certify_rounds, combined_weights
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.scoring.bases import Basis, Encoded
from labelwise.tasks.scoring.leverage import score_pool
from labelwise.tasks.selection.budget import RoundPlan, plan_round
from labelwise.tasks.selection.samplers import Sampling
from labelwise.tasks.selection.strategies.base import Forecast, Picker, Strategy
from labelwise.tasks.selection.strategies.model_guided import ModelGuided

# Hidden units for each target: under --epsilon, and the range under a budget.
_USUAL_WIDTH, _NARROWEST, _WIDEST = 12, 2, 40
# This many labels for each unit give a bound of about 0.3.
_LABELS_A_UNIT = 16
_FEWEST_LABELS_A_UNIT = 2
_FEWEST_TO_LEARN = 8
_FEWEST_TO_LEARN_FOR_EPSILON = 32


@dataclass(frozen=True)
class CertifiedNetwork(Strategy):
    # The hidden layer that `picker` drew a round for, by the round's number, until it is recorded.
    _drawn_for: dict[int, HiddenLayer] = field(default_factory=dict)

    def plan(self, progress: Progress) -> RoundPlan | None:
        if learning := self._learning(progress):
            return learning.plan(replace(progress, budget=learning.settings.budget))
        settings = self.settings.model_copy(update={"rounds": None})
        return plan_round(
            settings, progress, self.pool, family_key=self._key, dimension=0, usual_rounds=1
        )

    def forecast(self, progress: Progress) -> Forecast:
        learning, first = self._learning(progress), self.plan(progress)
        budget = (learning.settings.budget or 0) if learning else 0
        early = int(budget / self._price)
        rounds = 0
        if learning and first:
            rounds = 1 + len(first.milestones) + ((first.allowance or 0) < 0.999 * budget)
        if self.settings.epsilon:
            late = min(self._draws(), self.pool.rows - early)
        elif not (late := int((self.settings.budget or 0) / self._price) - early):
            return Forecast(early, rounds, f"No error bound would follow: {self._shortfall()}.")
        note = (
            f"The first {early:,} labels would train a hidden layer of {self._width(late)} units, "
            f"and about {late:,} more would certify the outer layer."
        )
        batches = ceil(late / batch) if (batch := self.settings.batch) else 1
        return Forecast(early + late, rounds + batches, note)

    def fitter(self, progress: Progress) -> Fitter:
        """Without a guarantee to keep, the ordinary fit to all the labels is the better model."""
        if (layer := self._frozen(progress)) and not self._obstacle(progress):
            return OuterLayer(self.pool, layer, self._certified(progress.rounds))
        return super().fitter(progress)

    def steers(self, progress: Progress) -> bool:
        learning = self._learning(progress)
        return learning.steers(progress) if learning else not self._frozen(progress)

    def picker(self, sampling: Sampling, progress: Progress, fit: Fit | None) -> Picker:
        if learning := self._learning(progress):
            return learning.picker(replace(sampling, settings=learning.settings), progress, fit)
        layer = self._frozen(progress) or self._freeze(sampling, progress, fit)
        basis = Basis(
            function=Encoded(self.pool.encoding, layer.network().features),
            size=len(layer.b) + 1,
            description="the frozen hidden layer",
            key=key_of(layer.key, layer.W, layer.b),
        )
        scoring = score_pool(sampling.work, self.pool, basis, self.settings.seed)
        whitening = {"whitening": scoring.whitener.matrix.tolist()}
        self._drawn_for[sampling.number] = layer.model_copy(update=whitening)
        fixed = Strategy(self.settings, self.pool, self.family, lambda: scoring)
        return fixed.picker(sampling, progress, None)

    def certify_round(
        self, sampling: Sampling, progress: Progress, request: Round
    ) -> Certificate | None:
        """Also writes into `request` what it was drawn for."""
        if self.settings.epsilon:
            request.budget = progress.spent + len(request.rows)
        if (layer := self._drawn_for.get(sampling.number)) is None:
            return None
        request.hidden_layer, request.family_key = layer, layer.key
        outer = OuterLayer(self.pool, layer, self._certified([*progress.rounds, request]))
        rows = np.array(sorted({row for each in outer.rounds for row in each.weights}), np.int64)
        weights = combined_weights(outer.rounds, rows, self.pool.rows)
        return self._certify(outer, sampling.fetch(rows), weights) if outer.rounds else None

    def certify_fit(self, progress: Progress, fit: Fit) -> tuple[Certificate | None, str]:
        if isinstance(outer := self.fitter(progress), OuterLayer):
            certificate = self._certify(outer, fit.training.raw, fit.training.weights)
            return certificate, certificate.statement
        return None, (
            f"No error bound follows: {self._obstacle(progress)}. The model is the network "
            "family's ordinary fit to all the labels."
        )

    def _certify(self, outer: OuterLayer, raw: Floats, weights: Floats) -> Certificate:
        found = certify_rounds(outer.rounds, outer.vectors(raw), weights, family_key=self._key)
        return for_network(found, width=len(outer.layer.b), learned_from=outer.layer.labels)

    def _obstacle(self, progress: Progress) -> str | None:
        """Why the labels in hand earn no bound."""
        if not self._frozen(progress):
            if any(each.hidden_layer for each in progress.rounds):
                return "the pool or the settings have changed since the certified round was drawn"
            if progress.pending or self.settings.epsilon:
                return "the hidden layer is still being learned, and the certified round is to come"
            return self._shortfall()
        if not (rounds := self._certified(progress.rounds)):
            caveats = (each.caveat for each in reversed(progress.rounds) if each.caveat)
            return next(caveats, "the last round was not drawn by a sampler with a guarantee")
        rows, values = {row for each in rounds for row in each.weights}, progress.labels.values
        if rows & set(progress.pending):
            return "some rows of the certified round still wait for a label"
        if not all(values.get(row, {}).keys() >= set(self.settings.target) for row in rows):
            return "some rows of the certified round got no label"
        measured = [each for row in rows for each in progress.labels.standing(row).values()]
        if any(each.inputs for each in measured):
            return "some labels of the certified round were measured at other inputs"
        if any(isinstance(label, Censored) for each in measured for label in each.labels.values()):
            return "some labels of the certified round are only bounds"
        return None

    def _shortfall(self) -> str:
        needed = max(self._fewest_certified, _FEWEST_TO_LEARN)
        return (
            f"the budget leaves too little for a certified round, which needs at least {needed} "
            "labels after as many to learn from; raise --budget"
        )

    def _learning(self, progress: Progress) -> ModelGuided | None:
        """The default strategy, with its share of the budget, while the hidden layer is learned."""
        if self._frozen(progress):
            return None
        settings, price = self.settings, self._price
        if settings.epsilon:
            labels = min(max(self._draws() // 2, _FEWEST_TO_LEARN_FOR_EPSILON), self.pool.rows // 3)
            share = float(max(labels, _FEWEST_TO_LEARN) - progress.known)
        else:
            budget = settings.budget or 0
            share = max(budget / price + progress.known, 2 * _FEWEST_TO_LEARN) // 2 - progress.known
            if settings.batch and share > 0:
                share = max(1, round(share / settings.batch)) * settings.batch
            share = min(share * price, budget)
            if budget - max(share, progress.spent) < self._fewest_certified * price:
                share = budget
        # What is left of the share may not pay for any row.
        dearest = self.pool.costs(self.pool.sample).max()
        if share != settings.budget and share - progress.spent < dearest:
            if progress.in_hand >= _FEWEST_TO_LEARN:
                return None
            share = min(progress.spent + dearest, settings.budget or np.inf)
        rounds = settings.rounds and max(1, settings.rounds - 1 - len(progress.rounds))
        changes = {"budget": share, "epsilon": None, "sampler": "auto", "rounds": rounds}
        return ModelGuided(
            settings.model_copy(update=changes), self.pool, self.family, self.scoring
        )

    def _freeze(self, sampling: Sampling, progress: Progress, fit: Fit | None) -> HiddenLayer:
        """Distil the fit so far into one narrow layer, which all the targets share."""
        assert fit is not None
        settings, fitter = self.settings, super().fitter(progress)
        width = self._width(int(((settings.budget or 0) - progress.spent) / self._price))
        with sampling.work.monitor.bar("Freezing the hidden layer", None):
            network = recover_hidden_layer(
                [
                    (fitter.function(each.predictor), each.modelled_rmse)
                    for each in fit.targets.values()
                ],
                self.pool.reference(SAMPLE_ROWS),
                activation=settings.activation,
                width=width,
                degree=settings.degree or 2,
                seed=settings.seed,
            )
        return HiddenLayer(
            key=self._key,
            labels=progress.in_hand,
            W=network.W.tolist(),
            b=network.b.tolist(),
            activation=network.activation,
            degree=network.degree,
            clip=network.clip,
        )

    def _frozen(self, progress: Progress) -> HiddenLayer | None:
        layers = (each.hidden_layer for each in reversed(progress.rounds))
        return next((layer for layer in layers if layer and layer.key == self._key), None)

    def _certified(self, rounds: list[Round]) -> list[Round]:
        """Those drawn for the frozen layer, but for any from which rows were withdrawn."""
        return [each for each in rounds if each.family_key == self._key and each.coefficients]

    def _width(self, certified_labels: int) -> int:
        settings, targets = self.settings, len(self.settings.target)
        if settings.width or settings.epsilon:
            return settings.width or _USUAL_WIDTH * targets
        affordable = certified_labels // _LABELS_A_UNIT - 1
        return int(np.clip(affordable, _NARROWEST * targets, _WIDEST * targets))

    def _draws(self) -> int:
        """About how many the certified round takes under --epsilon."""
        dimension, epsilon = self._width(0) + 1, self.settings.epsilon or 0
        return bss.expected_draws(bss.gamma_for_epsilon(epsilon, dimension), dimension)

    @property
    def _fewest_certified(self) -> int:
        return _FEWEST_LABELS_A_UNIT * (self._width(0) + 1)

    @property
    def _price(self) -> float:
        return float(self.pool.costs(self.pool.sample).mean())

    @property
    def _key(self) -> str:
        settings = self.settings
        return key_of(self.pool.record.key, settings.target, settings.family_shape, settings.degree)
