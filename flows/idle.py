"""Tell from the files' stamps alone that a run has nothing to do, so that it need not start.

A run that ends leaves a note of all that it depended on. Any change at all calls for a real run.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from labelwise.flows.hosting.environment import labelwise_home
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.records import key_of
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import updated
from labelwise.storage.study.settings import PATH_OPTIONS, Settings, is_remote

_LOCKS = {"page.lock", "run.lock", "run.holder", "ledger.lock"}


def is_idle(study: Study, options: Mapping[str, Any]) -> bool:
    with suppress(OSError, LabelwiseError):
        noted, settings = _note(study).read_text(), study.manifest().settings
        return (
            updated(settings, options) == settings
            and study.last_run().state in ("done", "waiting")
            and noted == stamp_of(study, inputs_stamp(settings))
        )
    return False


def note_idle(study: Study, stamp: str) -> None:
    with suppress(OSError):
        _note(study).parent.mkdir(exist_ok=True)
        _note(study).write_text(stamp)


def can_be_idle(study: Study, settings: Settings) -> bool:
    """A queue, a remote store or the user's own basis can change with no trace in our files."""
    is_away = any(is_remote(getattr(settings, name) or "") for name in PATH_OPTIONS)
    is_queued = settings.submit and study.last_ending().state != "done"
    return not (is_away or is_queued or settings.basis)


def inputs_stamp(settings: Settings) -> str:
    """Of the user's files, and of this one, which changes with each install."""
    return _stamp([__file__, *filter(None, (getattr(settings, name) for name in PATH_OPTIONS))])


def stamp_of(study: Study, inputs: str) -> str:
    return key_of(inputs, _stamp([str(study.path)]))


def _stamp(locations: Iterable[str]) -> str:
    found = []
    for location in map(Path, locations):
        inside = (
            Path(folder, name)
            for folder, _, names in os.walk(location, followlinks=True)
            for name in set(names) - _LOCKS
        )
        for path in sorted(inside) if location.is_dir() else [location]:
            with suppress(OSError):
                stat = path.stat()
                found.append((ascii(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return key_of(found)


def _note(study: Study) -> Path:
    return labelwise_home() / "idle" / key_of(ascii(study.path))
