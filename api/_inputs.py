"""Input spaces from Python."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labelwise.numerics.errors import InputError
from labelwise.numerics.spaces.entries import entry_of
from labelwise.numerics.spaces.space import parse_space
from labelwise.storage.records import key_of, replacing
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import anchored
from labelwise.tasks.pool.generation import GeneratedSource
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running
from labelwise.tasks.runtime.workspace import Workspace

if TYPE_CHECKING:
    import pandas

Inputs = str | os.PathLike[str] | Mapping[str, Any]


def generate(inputs: Inputs, *, size: int | None = None, seed: int = 0) -> "pandas.DataFrame":
    """The pool that a new study draws from these inputs, with a column for each.

    Args:
        inputs: the path of an inputs file, or a dict of the same content. In a dict, an input
            may also be a frozen distribution of scipy.stats.
        size: how many rows; by default at least 10,000, or each combination of levels once.
    """
    import pandas

    with tempfile.TemporaryDirectory() as folder, computing() as compute:
        study = Study(folder)
        options = {"inputs": inputs_file(inputs, study), "size": size, "seed": seed}
        with running(study, anchored(options, Path.cwd())) as settings:
            source = GeneratedSource(Workspace(study, compute, Monitor()), settings, None)
            return pandas.DataFrame(source.values()).infer_objects()


def inputs_file(inputs: Inputs, study: Study) -> str:
    """A dict is kept in the study, so that the command line can go on with it."""
    if isinstance(inputs, str | os.PathLike):
        return os.fspath(inputs)
    if not isinstance(inputs, Mapping):
        raise InputError("Give inputs as the path of a TOML file, or as a dict of distributions.")
    text = json.dumps(dict(inputs), indent=1, default=_plain)
    parse_space(json.loads(text))
    # Named by its content, so that inputs that are refused leave the earlier ones in place.
    path = study.path / f"inputs-{key_of(text)[:8]}.json"
    if not path.exists():
        with replacing(path) as file:
            file.write(text.encode())
    return str(path)


def _plain(value: Any) -> Any:
    if hasattr(value, "dist") and hasattr(value, "kwds"):
        return entry_of(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range | Mapping):
        return list(value) if isinstance(value, range) else dict(value)
    raise InputError(
        f"The inputs hold a {type(value).__name__}. Give numbers, text, lists, dicts, or frozen "
        "distributions such as scipy.stats.norm(0, 1)."
    )
