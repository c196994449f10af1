"""A pool that is read again must still have each label's row, under no other row's name."""

import re

import numpy as np

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.blocks import DamagedBlockError
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool, pool_cells
from labelwise.storage.records import key_of
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.tasks.pool.sources import changed_pool


def check_rows(study: Study, pool: Pool, before: PoolRecord) -> None:
    """Other options may pick other rows from the same file, as --sheet does."""
    rows = np.array(sorted(set(study.named_rows().values())), dtype=np.int64)
    old, new = before.text_columns, pool.record.text_columns
    if pool.record.checksums == before.checksums or not (len(rows) and old and new):
        return
    shared = [name for name in old if name in new]
    try:
        was = pool_cells(study, before.generation).take(rows, shared)
    except DamagedBlockError:
        raise changed_pool(
            "it is read with other options, and the stored copy that would show whether its rows "
            "are the same is gone (run once with the old options to store it again)"
        ) from None
    # Another --encoding changes the other characters of a row that is still the same.
    plain = [re.sub(r"[^ -~]", "", str(cells)) for cells in (was, pool.cells.take(rows, shared))]
    if plain[0] != plain[1] or (not shared and len(old) == len(before.columns)):
        raise changed_pool("the options that read it, such as --sheet, now give other rows")


def check_ids(study: Study, pool: Pool, before: PoolRecord) -> None:
    """Sheets and files name rows by the old ids, and a spreadsheet drops their leading zeros."""
    if pool.record.id_checksum == before.id_checksum:
        return
    named = study.named_rows()
    named = {name.lstrip("0") or "0": row for name, row in named.items() if name.isdigit()} | named
    for name, row in pool.resolve(list(named)).items():
        if row != named[name]:
            column, old = pool.record.id_column, before.id_column or ""
            spare = f", and give --ignore {column!r} to keep it out of the inputs" * bool(column)
            raise InputError(
                f"This study has already used {name!r} as the id of the pool's row {named[name]} "
                f"(from 0), and the new --id would give it to row {row}, so labels could land on "
                f"the wrong rows. Keep --id {old!r}{spare}. Nothing was changed."
            )


def fingerprints(settings: Settings, record: PoolRecord) -> list[str]:
    """A pool is the same if its values are, or if its files and worksheet are."""
    digests = [file.digest for file in record.files if file.digest]
    by_files = [key_of(digests, settings.sheet, record.id_column, record.rows)] * bool(digests)
    return [key_of(record.checksums, record.id_checksum), *by_files]


def check_fingerprints(study: Study, settings: Settings, record: PoolRecord) -> None:
    """For a study that has lost its record of the pool."""
    known = study.manifest().pool_fingerprints
    if known and set(known).isdisjoint(fingerprints(settings, record)) and study.named_rows():
        raise changed_pool("it is not the one that pool.json, which is lost, was written for")


def kinds_key(record: PoolRecord, before: PoolRecord | None) -> str:
    """The codes 0, 1 and 2 are stored alike as numbers and as categories, so this tells which."""

    def kinds(each: PoolRecord) -> str:
        return key_of([(c["kind"], c["levels"]) for c in each.table_schema["columns"]])

    return before.kinds_key if before and kinds(before) == kinds(record) else kinds(record)
