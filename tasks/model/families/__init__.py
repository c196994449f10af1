"""The model families. `family_of` is the one place that tells them apart."""

from labelwise.numerics.arrays import RowFunction
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.fixed import FixedFamily
from labelwise.tasks.model.families.learned import LearnedFamily
from labelwise.tasks.model.families.protocol import Family


def family_of(
    settings: Settings, workdir: str = ".", own_function: RowFunction | None = None
) -> Family:
    """A `--basis` is imported from `workdir`, unless it is handed over as `own_function`."""
    if settings.fixed_family:
        return FixedFamily(settings, workdir, own_function)
    return LearnedFamily(settings)
