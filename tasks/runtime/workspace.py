"""Where a stage computes, keeps its checkpoints and shows its progress."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labelwise.storage.records import Arrays, read_checkpoint, write_arrays
from labelwise.storage.study.folder import Study
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Monitor

_CHECKPOINT_SECONDS = 1.0
# Large totals are saved less often, to keep saving a small part of the pass.
_WORK_PER_SAVING = 20


@dataclass(frozen=True)
class Workspace:
    study: Study
    compute: Compute
    monitor: Monitor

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
                saving = time.monotonic() - started
                due = started + max(_CHECKPOINT_SECONDS, _WORK_PER_SAVING * saving)

        if done < len(items):
            with self.monitor.bar(label, len(items)) as advance:
                advance(done)
                self.compute.each(function, items[done:], take)
        if not keep:
            checkpoint.unlink(missing_ok=True)
        return total
