"""A local copy of a table, or a folder of tables, that lies in S3."""

import os
import tempfile
from functools import cache
from pathlib import Path

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.blocks import exists, filesystem, remote_advice
from labelwise.storage.records import key_of
from labelwise.storage.study.settings import is_remote


def local_copy(location: str, folder: Path | None = None) -> Path:
    """Only new and changed files are fetched. With no `folder`, it lasts as long as the process."""
    if not is_remote(location):
        return Path(location)
    if not exists(location):
        raise InputError(f"{location} does not exist. Check the bucket and the path.")
    found, path = filesystem(location.rstrip("/"))
    copy = (folder or Path(_scratch().name)) / key_of(location) / Path(path).name
    wanted = set()
    for name, info in found.find(path, detail=True).items():
        file = Path(os.path.normpath(copy / name.removeprefix(path).lstrip("/")))
        if name.endswith("/") or not file.is_relative_to(copy):
            continue
        wanted.add(file)
        # The copy's time stands for the content, and is set last, so that a cut fetch is redone.
        stamp = int(key_of(str(info.get("ETag") or info.get("mtime")))[:7], 16)
        if file.exists() and (file.stat().st_size, file.stat().st_mtime) == (info["size"], stamp):
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            found.get_file(name, str(file))
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise LabelwiseError(f"Cannot read {location}: {remote_advice(error)}") from None
        os.utime(file, (stamp, stamp))
    for file in {each for each in copy.rglob("*") if each.is_file()} - wanted:
        file.unlink()
    return copy


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory("-labelwise")
