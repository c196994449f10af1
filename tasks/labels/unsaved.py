"""Paid labels that the ledger could not take, as on a full disk, wait here for the next run."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.records import key_of
from labelwise.storage.study.entries import Entry
from labelwise.storage.study.folder import Study
from labelwise.storage.study.ledger import Ledger
from labelwise.tasks.runtime.monitor import Monitor

_IN_MEMORY: dict[Path, list[Entry]] = {}


class UnsavedError(LabelwiseError):
    """`labels` holds them by pool position."""

    labels: dict[int | None, dict[str, object]]


def save_or_keep(study: Study, entries: Sequence[Entry]) -> None:
    try:
        study.ledger.append(entries)
    except OSError as cause:
        spare = _spare(study)
        _IN_MEMORY[spare.path] = [*_IN_MEMORY.get(spare.path, []), *entries]
        labelled = [entry for entry in entries if entry.kind == "label"]
        try:
            spare.append(entries)
            kept = f"They are kept in {spare.path}, and the next run takes them in."
        except OSError:
            kept = (
                "No file could hold them, so only another call in this Python session takes them "
                "in. Otherwise give them to `labelwise label`:\n"
            ) + "\n".join(f"row_id {entry.row_id}: {entry.measured}" for entry in labelled)
        error = UnsavedError(
            f"The disk is full or failing ({cause.strerror}), and {len(labelled):,} new labels are "
            f"not in the ledger yet. Free some space, and run again; the others are safe. {kept}"
        )
        error.labels = {entry.row: dict(entry.values) for entry in labelled}
        raise error from cause


def take_in_unsaved(study: Study, monitor: Monitor) -> None:
    if study.ledger.tally.read() > len(study.ledger.read().entries):
        monitor.notice(
            f"The last line of {study.ledger.path} was cut short. If it held a label, that is "
            "asked for again."
        )
    spare = _spare(study)
    if waiting := _IN_MEMORY.get(spare.path) or spare.read().entries:
        with study.ledger.lock:
            held = study.ledger.read().measurements
            study.ledger.append(
                entry
                for entry in waiting
                if (entry.replicate or 1) not in held.get(entry.place, {})
            )
        _IN_MEMORY.pop(spare.path, None)
        for path in (spare.tally.path, spare.path, Path(spare.lock.lock_file)):
            with suppress(OSError):
                path.unlink()


def _spare(study: Study) -> Ledger:
    """In the temporary folder, which is often on another disk."""
    name = key_of(study.manifest().identity, str(study.path.resolve()))
    with suppress(FileNotFoundError):  # no temporary folder can be written
        return Ledger(Path(tempfile.gettempdir(), f"labelwise-unsaved-{name}.jsonl"))
    return Ledger(study.path / f"labelwise-unsaved-{name}.jsonl")
