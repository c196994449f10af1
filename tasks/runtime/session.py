"""Open a study for one run: settle its settings, hold it, and record how the run ends."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from labelwise.numerics.errors import InputError, LabelwiseError, explaining_disk_errors
from labelwise.storage.study.folder import Manifest, Study
from labelwise.storage.study.options import updated
from labelwise.storage.study.settings import PATH_OPTIONS, Settings

_OWN_FILES = {"run.lock", "run.holder", "ledger.lock"}


@contextmanager
def running(study: Study, options: Mapping[str, Any]) -> Iterator[Settings]:
    """The settings are saved at once, so that a killed run can go on with no options.

    If bad input ends the run before it has asked for a row, they are put back as they were.
    The block marks the study as waiting or done.
    """
    is_new_folder = not study.path.exists()
    if not study.exists():
        _check_new(study, options)
    with explaining_disk_errors():
        study.path.mkdir(parents=True, exist_ok=True)
        with study.hold():
            before = study.manifest() if study.exists() else None
            manifest = _next_manifest(study, before, options)
            rounds = study.rounds()
            study.save(manifest)
            try:
                with explaining_disk_errors():
                    yield manifest.settings
            except KeyboardInterrupt:
                study.mark("interrupted")
                raise
            except Exception as error:
                with suppress(OSError, LabelwiseError):
                    asked_nothing = isinstance(error, InputError) and study.rounds() == rounds
                    if asked_nothing and before is None and not study.ledger.path.exists():
                        _remove_new(study, is_new_folder)
                    elif asked_nothing and before and before.settings != manifest.settings:
                        study.save(before)
                    else:
                        study.mark("failed", str(error) or type(error).__name__)
                raise


def _check_new(study: Study, options: Mapping[str, Any]) -> None:
    if not any(value is not None for value in options.values()):
        study.manifest()
    updated(None, options)
    if study.path.is_file():
        raise InputError(
            f"{study.path} is a file, and a study is a folder. Name a new folder, and give the "
            "file as --pool."
        )
    clashes = [name for name in study.parts() if (study.path / name).exists()]
    if set(clashes) - _OWN_FILES:
        raise InputError(
            f"{study.path} is not a study, but holds {clashes[0]}, which a study would overwrite. "
            "Name a new folder; or, if it was a study, restore its study.json."
        )


def _next_manifest(study: Study, before: Manifest | None, options: Mapping[str, Any]) -> Manifest:
    if before is None:
        return Manifest(settings=updated(None, options), home=str(study.path))
    paths = before.settings.model_dump(include={*PATH_OPTIONS, "workdir"})
    found = {name: study.locate(path) for name, path in paths.items() if path}
    settings = updated(before.settings.model_copy(update=found), options)
    if study.rounds() and not set(settings.target) & set(before.settings.target):
        raise InputError(
            f"This study's labels are for {', '.join(map(repr, before.settings.target))}. Keep "
            "that --target, or start a new study for another."
        )
    return before.model_copy(
        update={
            "settings": settings,
            "home": str(study.path),
            "pool_location": before.pool_location and study.locate(before.pool_location),
        }
    )


def _remove_new(study: Study, is_new_folder: bool) -> None:
    if is_new_folder:
        shutil.rmtree(study.path)
        return
    for name in study.parts():
        shutil.rmtree(study.path / name, ignore_errors=True)
        (study.path / name).unlink(missing_ok=True)
