"""How a study's labels are to be read, and which of them can be computed with."""

from labelwise.storage.study.entries import LARGEST_LABEL, Measured, is_too_large
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables.labels import LabelRules


def label_rules(settings: Settings) -> LabelRules:
    to_100 = frozenset(name for name in settings.target if settings.scale_of(name).high == 100)
    return LabelRules(settings.kinds, settings.detection_limits, to_100)


def fault_in(labels: dict[str, Measured]) -> str | None:
    for target, label in labels.items():
        if is_too_large(label):
            return f"{target} is {shown(label)}, and no label may pass {LARGEST_LABEL:g} in size"
    return None


def shown(label: Measured) -> str:
    if isinstance(label, list):
        return f"a curve of {len(label)} points from {label[0]:g} to {label[-1]:g}"
    return repr(label).removesuffix(".0") if isinstance(label, float | str) else str(label)
