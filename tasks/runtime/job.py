"""What every stage is given, and the resumable pass that stages make over the pool."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from labelwise.numerics.arrays import Floats, Ints, RowFunction
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.blocks import BlockArray, Span
from labelwise.storage.records import Arrays, read_checkpoint, write_arrays
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings, flag, is_remote
from labelwise.storage.tables import ReadOptions
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Monitor

_CHECKPOINT_SECONDS = 1.0


@dataclass(frozen=True)
class InMemory:
    """What a Python caller hands over in place of paths and references."""

    pool: Any = None
    oracle: Callable[[Ints], Any] | None = None
    basis: RowFunction | None = None
    # If not, the oracle's first answer shows how many targets there are.
    targets_named: bool = True


@dataclass
class Job:
    study: Study
    settings: Settings
    compute: Compute
    monitor: Monitor
    given: InMemory = field(default_factory=InMemory)

    @property
    def workdir(self) -> str:
        return self.study.locate(self.settings.workdir or str(Path.cwd()))

    @property
    def pool_is_away(self) -> bool:
        """Whether the source that the stored pool came from is no longer at hand."""
        location = self.settings.pool or self.settings.inputs
        if self.given.pool is not None or location is None:
            return self.given.pool is None
        is_same = self.study.manifest().pool_location == location and not is_remote(location)
        return is_same and not Path(self.study.locate(location)).exists()

    def settle(self, *, granted_rows: int | None = None, **decided: Any) -> None:
        """Keep a choice that a stage made, so that later runs make the same one."""
        self.settings = self.settings.model_copy(update=decided)
        manifest = self.study.manifest()
        manifest.settings = self.settings
        manifest.granted_rows = granted_rows or manifest.granted_rows
        self.study.save(manifest)

    def fold(
        self,
        label: str,
        function: Callable[[Any], Arrays],
        items: Sequence[Any],
        *,
        merge: Callable[[Arrays, Arrays], Arrays],
        checkpoint: Path,
        key: str,
        keep: bool = True,
    ) -> Arrays:
        """Merge function(item) over the items in order, going on from where the last try ended.

        Without `keep`, the checkpoint lasts only until the pass is complete.
        """
        header, total = read_checkpoint(checkpoint) or ({}, {})
        done, total = (header["done"], total) if header.get("key") == key else (0, {})
        if 0 < done < len(items):
            self.monitor.notice(f"{label}: resuming after {done} of {len(items)} parts.")
        due = time.monotonic() + _CHECKPOINT_SECONDS

        def take(part: Arrays) -> None:
            nonlocal done, total, due
            done, total = done + 1, merge(total, part) if total else part
            advance(1)
            if (keep and done == len(items)) or time.monotonic() > due:
                started = time.monotonic()
                write_arrays(checkpoint, {"key": key, "done": done}, total)
                # Large totals are saved less often, to keep it a small part of the pass.
                due = started + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - started))

        if done < len(items):
            with self.monitor.bar(label, len(items)) as advance:
                advance(done)
                self.compute.each(function, items[done:], take)
        if not keep:
            checkpoint.unlink(missing_ok=True)
        return total

    def gather(self, array: BlockArray, rows: Ints) -> Floats:
        """The given rows of a stored array, in the given order."""
        distinct, places = np.unique(rows, return_inverse=True)
        parts = self.compute.map(_take, split_by_span(array.spans(), distinct))
        return np.concatenate([np.empty((0, array.width)), *parts])[places]


def read_options(settings: Settings) -> ReadOptions:
    try:
        return ReadOptions(**settings.model_dump(include=set(ReadOptions.model_fields)))
    except ValidationError as error:
        problem = error.errors()[0]
        remedy = problem["msg"].removeprefix("Value error, ")
        option = flag(str(problem["loc"][0]))
        raise InputError(f"{option} cannot be {problem['input']!r}: {remedy}.") from None


def split_by_span(spans: Sequence[Span], rows: Ints) -> list[tuple[Span, Ints]]:
    """The spans that hold any of the sorted `rows`, each with its own."""
    parts = np.split(rows, np.searchsorted(rows, [span.stop for span in spans[:-1]]))
    return [(span, part) for span, part in zip(spans, parts, strict=True) if len(part)]


def _take(item: tuple[Span, Ints]) -> Floats:
    span, rows = item
    return span.take(rows)
