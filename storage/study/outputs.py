"""No output may take the place of a file that a study depends on."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from labelwise.numerics.errors import InputError
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import PATH_OPTIONS, Settings, flag, is_remote


def check_output(out: Path, study: Study | None = None, *inputs: str | Path | None) -> None:
    """Spare the study's parts and sources, the other `inputs`, and the parts of any other study."""
    needed = [(Path(each), "an input of this command") for each in inputs if each]
    around = [Study(folder) for folder in out.resolve().parents]
    for each in filter(Study.exists, [*around, *filter(None, [study])]):
        needed += [(each.path / name, f"a part of the study {each.name}") for name in each.parts()]
    if study is not None:
        for location, option in sources_of(study.manifest().settings):
            needed.append((Path(study.locate(location)), f"the study's {flag(option)}"))
    for path, role in needed:
        if any(_is_same(place, path) for place in (out, *out.resolve().parents)):
            verb = "overwrite" if _is_same(out, path) else f"write into {path}, which is"
            raise InputError(f"--out {out} would {verb} {role}. Give another name.")


def sources_of(settings: Settings) -> Iterator[tuple[str, str]]:
    """The local files and folders that the settings name, each with its option."""
    workdir = Path(settings.workdir or ".")
    for option in PATH_OPTIONS:
        if (location := getattr(settings, option)) and not is_remote(location):
            yield location, option
    named = [(template, "template") for template in settings.template]
    named += [
        (text.rpartition(":")[0], option)
        for option in ("oracle", "basis")
        if (text := getattr(settings, option))
    ]
    with suppress(ValueError, OSError):
        words = (re.sub("^-.*?=", "", word) for word in shlex.split(settings.command or ""))
        named += [(word, "command") for word in words if (workdir / word).is_file()]
    for name, option in named:
        yield str(workdir / name), option


def _is_same(first: Path, second: Path) -> bool:
    """Also through a link, or in other letters on a file system that ignores their case."""
    with suppress(OSError):
        return first.samefile(second)
    return first.resolve() == second.resolve()
