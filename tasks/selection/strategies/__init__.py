"""The strategies for choosing rows. `strategy_of` is the one place that tells them apart."""

from collections.abc import Callable

from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Family
from labelwise.tasks.scoring.leverage import Scoring
from labelwise.tasks.selection.strategies.base import Strategy
from labelwise.tasks.selection.strategies.certified_network import CertifiedNetwork
from labelwise.tasks.selection.strategies.fixed_basis import FixedBasis
from labelwise.tasks.selection.strategies.kind_guided import KindGuided
from labelwise.tasks.selection.strategies.model_guided import ModelGuided

# The first that applies is the study's.
STRATEGIES: dict[type[Strategy], Callable[[Settings, Family], bool]] = {
    FixedBasis: lambda settings, family: family.is_fixed,
    CertifiedNetwork: lambda settings, family: settings.certifies_network,
    Strategy: lambda settings, family: settings.sampler in ("uniform", "bss"),
    KindGuided: lambda settings, family: bool(settings.classes or settings.curve),
    ModelGuided: lambda settings, family: True,
}


def strategy_of(
    settings: Settings, pool: Pool, family: Family, scoring: Callable[[], Scoring]
) -> Strategy:
    kind = next(kind for kind, applies in STRATEGIES.items() if applies(settings, family))
    return kind(settings, pool, family, scoring)
