"""Have the pool stored and encoded. A changed one is refused; a grown one may be kept."""

import shutil
from dataclasses import replace
from pathlib import Path

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool import blocks
from labelwise.storage.pool.array_source import is_numeric_array
from labelwise.storage.pool.blocks import DamagedBlockError
from labelwise.storage.pool.record import (
    PoolRecord,
    SourceFile,
    read_pool_record,
    write_pool_record,
)
from labelwise.storage.pool.stored import Pool, open_pool, save_sample, values_name
from labelwise.storage.records import key_of, read_checkpoint, write_arrays
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pool.drift import measure_growth
from labelwise.tasks.pool.generation import GeneratedSource
from labelwise.tasks.pool.identity import (
    check_fingerprints,
    check_ids,
    check_rows,
    fingerprints,
    kinds_key,
)
from labelwise.tasks.pool.pinning import inputs_differ, pin_rows, retire_rounds
from labelwise.tasks.pool.sources import (
    ArraySource,
    Source,
    TableSource,
    changed_pool,
    looks_up_in_pool,
)
from labelwise.tasks.pool.survey import survey, survey_checkpoint
from labelwise.tasks.runtime.job import Job, read_options

_SHAPING_OPTIONS = {"target", "id", "features", "ignore", "categorical", "numeric", "cost", "store"}


def open_source(job: Job, earlier: PoolRecord | None) -> Source:
    settings, given = job.settings, job.given.pool
    if given is not None:
        if is_numeric_array(given) and not settings.categorical and not settings.id:
            return ArraySource(job.study, settings, given)
    elif settings.inputs:
        return GeneratedSource(job.workspace, settings, earlier)
    elif settings.pool is None:
        raise InputError("There is no pool. Give --pool FILE, or --inputs FILE to generate one.")
    elif blocks.is_zarr(location := job.study.locate(settings.pool)):
        return ArraySource(job.study, settings, None, location)
    return TableSource(job.workspace, settings, given, earlier)


def stored_pool(study: Study, settings: Settings) -> Pool | None:
    """The stored pool, if it is complete and was made with these settings."""
    record = read_pool_record(study.path)
    return open_pool(study, record) if record and record.recipe == _recipe(settings) else None


def require_pool(study: Study, settings: Settings) -> Pool:
    if pool := stored_pool(study, settings):
        return pool
    raise InputError(
        f"The pool of {study.path} is not stored yet. Let `labelwise run` read it first."
    )


def prepare_pool(job: Job) -> Pool:
    earlier, stored = read_pool_record(job.study.path), stored_pool(job.study, job.settings)
    # A study that holds its rows goes on without their source.
    holds_rows = stored is not None and stored.record.origin != "zarr"
    pool = stored if stored and holds_rows and job.pool_is_away else _refresh(job, earlier, stored)
    job.compute.require_visible(pool.array.url)
    return pool


def _recipe(settings: Settings) -> str:
    # An oracle's first answer may yet name the targets of a pool in memory.
    shaping = settings.model_dump(
        include=_SHAPING_OPTIONS, exclude=None if settings.pool else {"target"}
    )
    # A curve may take up a row of columns, which are then no inputs.
    shaping |= {"curve": settings.curve} if settings.curve else {}
    return key_of(shaping, read_options(settings).model_dump(), looks_up_in_pool(settings))


def _refresh(job: Job, earlier: PoolRecord | None, stored: Pool | None) -> Pool:
    # Until a row is asked for, nothing depends on the pool staying as it is.
    bound = earlier if job.study.named_rows() or job.study.ledger.read().entries else None
    source = open_source(job, bound or (stored.record if stored else None))
    files = source.files(digests=False)
    if stored and files and _stamps(files) == _stamps(stored.record.files):
        return _located(job.study, stored)
    files = source.files(digests=True)
    same_bytes = bool(earlier and _digests(files) and _digests(files) == _digests(earlier.files))
    if stored and same_bytes:
        stored.record.files = files
        write_pool_record(job.study.path, stored.record)
        return _located(job.study, stored)
    same_recipe = bound is not None and bound.recipe == _recipe(job.settings)
    if bound and not same_recipe and not same_bytes and _stamps(files) != _stamps(bound.files):
        raise changed_pool("its file differs, and so do the options that read it")
    if bound and isinstance(source, GeneratedSource):
        pin_rows(job.workspace, source.space, files, bound, same_recipe=same_recipe)
    generation = earlier.generation + 1 if earlier else 0
    try:
        record = _read_source(job, source, files, generation, bound if same_recipe else None)
        record.files, record.recipe, record.generation = files, _recipe(job.settings), generation
        record.kinds_key = kinds_key(record, earlier)
        pool = survey(job.workspace, record)
        if earlier is None:
            check_fingerprints(job.study, job.settings, pool.record)
        if bound:
            _admit(job, pool, bound, stored, same_recipe=same_recipe)
    except Exception as error:
        # A cluster or a store that went away may come back; anything else spoils this reading.
        if type(error) is not LabelwiseError:
            _drop_generation(job.study, generation)
        raise
    write_pool_record(job.study.path, pool.record)
    save_sample(job.study, pool)
    _reading_checkpoint(job.study, generation).unlink(missing_ok=True)
    for older in range(max(0, generation - 2), generation):
        _drop_generation(job.study, older)
    for remark in pool.record.remarks if not same_recipe else ():
        job.monitor.notice(remark)
    return _located(job.study, pool)


def _read_source(
    job: Job, source: Source, files: list[SourceFile], generation: int, earlier: PoolRecord | None
) -> PoolRecord:
    """Store the source's rows, unless a run that was cut short has stored these very rows."""
    checkpoint = _reading_checkpoint(job.study, generation)
    url = job.study.array_url(values_name(generation))
    key = key_of(_recipe(job.settings), _stamps(files), _digests(files), earlier and earlier.key)
    header, _ = read_checkpoint(checkpoint) or ({}, {})
    if header.get("key") == key:
        record = PoolRecord.model_validate(header["record"])
        # Chunks are not synced, and there are no checksums yet to show that a power cut lost one.
        if record.origin == "zarr" or blocks.has_every_chunk(url):
            return record
    checkpoint.unlink(missing_ok=True)
    survey_checkpoint(job.study, generation).unlink(missing_ok=True)
    if job.settings.scheduler:
        # Find out before a long reading, and not after it, that the workers cannot see its result.
        blocks.create_array(url, (0,), 1)
        job.compute.require_visible(url)
        blocks.remove(url)
    record = source.store(generation, earlier)
    if record.origin in ("table", "zarr"):
        write_arrays(checkpoint, {"key": key, "record": record.model_dump(mode="json")}, {})
    return record


def _reading_checkpoint(study: Study, generation: int) -> Path:
    return study.pool_folder / str(generation) / "reading.npz"


def _located(study: Study, pool: Pool) -> Pool:
    manifest = study.manifest()
    manifest.pool_location = manifest.settings.pool or manifest.settings.inputs
    manifest.pool_fingerprints = fingerprints(manifest.settings, pool.record)
    study.save(manifest)
    return pool


def _stamps(files: list[SourceFile]) -> list[tuple[str, int, int]]:
    return [(file.name, file.size, file.modified) for file in files]


def _digests(files: list[SourceFile]) -> list[str]:
    return [file.digest for file in files if file.digest]


def _admit(
    job: Job, pool: Pool, bound: PoolRecord, stored: Pool | None, *, same_recipe: bool
) -> None:
    """Refuse a pool whose old rows are not as they were, and look at any rows beyond them."""
    is_edited = pool.record.origin == "generated" and inputs_differ(pool.record.files, bound)
    if is_edited and (pool.rows < bound.rows or not _starts_with(pool, bound)):
        retire_rounds(job.workspace, pool.record)
        return
    if pool.rows < bound.rows or (pool.rows > bound.rows and not same_recipe):
        raise changed_pool(f"it has {pool.rows:,} rows, and had {bound.rows:,}")
    if (same_recipe or not pool.record.files) and not _starts_with(pool, bound):
        raise changed_pool("some of its values are not the same")
    if not same_recipe:
        check_rows(job.study, pool, bound)
        check_ids(job.study, pool, bound)
    pool.record.growth = list(bound.growth)
    if pool.rows == bound.rows:
        return
    if job.settings.allowance is None:
        raise InputError(
            f"The pool has changed: it has grown from {bound.rows:,} to {pool.rows:,} rows. To "
            "take new rows in, give --allowance N, the labels that a run may buy among them (0 "
            "for none); or put the old pool back. Nothing was changed."
        )
    family = family_of(job.settings, job.workdir, job.given.basis)
    pool.record.growth.append(measure_growth(job.workspace, family, pool, bound, stored))


def _starts_with(pool: Pool, earlier: PoolRecord) -> bool:
    if pool.record.checksums[: len(earlier.checksums) - 1] != earlier.checksums[:-1]:
        return False
    old_rows = replace(pool.array, rows=earlier.rows, checksums=tuple(earlier.checksums))
    try:
        old_rows.spans()[-1].read()
    except DamagedBlockError:
        return False
    return True


def _drop_generation(study: Study, generation: int) -> None:
    shutil.rmtree(study.pool_folder / str(generation), ignore_errors=True)
    if study.manifest().settings.store:
        blocks.remove(study.array_url(f"pool/{generation}"))
