"""Load a user's function from `module:function` or `path/to/file.py:function`."""

import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from labelwise.numerics.errors import InputError, suggest

_importing = threading.RLock()


def load_function(reference: str, workdir: str) -> Callable[..., Any]:
    """Import the function into this process, with `workdir` on `sys.path`."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(
            f"{reference!r} names no function. Write module:function or path/to/file.py:function."
        )
    found: object = _load_module(source, Path(workdir).absolute())
    for part in name.split("."):
        if not hasattr(found, part):
            functions = [
                key for key in dir(found) if key[0] != "_" and callable(getattr(found, key, None))
            ]
            remedy = suggest(part, functions) if functions else "Define it there."
            raise InputError(f"{source} has no function {name!r}. {remedy}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{reference} is of type {type(found).__name__}. Name a function.")
    return found


def _load_module(source: str, workdir: Path) -> ModuleType:
    is_file = source.endswith(".py") or "/" in source
    path = workdir / Path(source).expanduser()
    if is_file and not path.is_file():
        raise InputError(f"There is no file {path}. Give its path, absolute or from {workdir}.")
    try:
        with _importing:
            _add_to_path(workdir)
            return _load_file(path.resolve()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {source!r} in {workdir} or among the installed packages. "
                "Check the name, or give a file, as in path/to/file.py:function."
            ) from None
        raise InputError(
            f"Importing {source} failed{_place(error)} with {type(error).__name__}: {error}. "
            f"Make it importable by {sys.executable}."
        ) from error


def _load_file(path: Path) -> ModuleType:
    _add_to_path(path.parent)  # as for a script, its neighbours can be imported
    # Under its own name if that is free, so that multiprocessing finds it again.
    if path.stem.isidentifier() and path.stem != "__main__":
        by_name = importlib.util.find_spec(path.stem)
        if by_name and by_name.origin and Path(by_name.origin).resolve() == path:
            return importlib.import_module(path.stem)
    name = f"labelwise_user_{sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("its name does not end in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _place(error: BaseException) -> str:
    """The last line of a module's body that ran."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return f" at {frames[-1].filename}, line {frames[-1].lineno}," if frames else ""
