"""Pick the few rows worth labelling, collect their labels, and fit a regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labelwise._export import export
    from labelwise._functions import Selection, learn, load, select
    from labelwise._inputs import generate
    from labelwise._model import Model
    from labelwise.numerics.errors import InputError, LabelwiseError
    from labelwise.sklearn import LabelwiseClassifier as LabelwiseClassifier
    from labelwise.sklearn import LabelwiseRegressor as LabelwiseRegressor

# The estimators are left out, since `import *` must work without scikit-learn.
__all__ = [
    "InputError",
    "LabelwiseError",
    "Model",
    "Selection",
    "export",
    "generate",
    "learn",
    "load",
    "select",
]

# Imported on first use, so that `labelwise --help` and each Dask worker start quickly.
_HOMES = {
    "InputError": "numerics.errors",
    "LabelwiseClassifier": "sklearn",
    "LabelwiseError": "numerics.errors",
    "LabelwiseRegressor": "sklearn",
    "Model": "_model",
    "Selection": "_functions",
    "export": "_export",
    "generate": "_inputs",
    "learn": "_functions",
    "load": "_functions",
    "select": "_functions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'labelwise' has no attribute {name!r}")
    return getattr(import_module(f"labelwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
