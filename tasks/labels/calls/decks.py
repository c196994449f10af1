"""The input decks of `--template`. Only the names of columns are replaced in them."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from labelwise.numerics.errors import InputError
from labelwise.tasks.labels.calls.answers import CallFailed
from labelwise.tasks.labels.calls.fields import Fields

_ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"]


def decoded(content: bytes) -> tuple[str, str]:
    """The text and its encoding. A byte that is no character is written back as it is."""
    import chardet  # slow to import, and a plain command does without it

    found = chardet.detect(content, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    encoding = found or "utf-8"
    errors = "replace" if encoding.startswith("utf-16") else "surrogateescape"
    return content.decode(encoding, errors), encoding


def deck_files(templates: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """Each file and folder, with its place in a row's folder. Parents come first."""

    def walk(source: Path, place: Path) -> Iterator[tuple[Path, Path]]:
        yield source, place
        for child in sorted(source.iterdir()) if source.is_dir() else ():
            yield from walk(child, place / child.name)

    for template in map(Path, templates):
        yield from walk(template, Path(template.name))


def check_templates(templates: Sequence[str], runs: Path) -> None:
    names = [Path(template).name for template in templates]
    for template in map(Path, templates):
        if not template.exists():
            raise InputError(f"{template} does not exist. Check the path given to --template.")
        if names.count(template.name) > 1:
            raise InputError(
                f"Two templates are called {template.name}, and would overwrite each other. Give "
                "the folders that hold them as --template."
            )
        if runs.resolve().is_relative_to(template.resolve()):
            raise InputError(
                f"The template {template} holds the study, and would be copied into itself. Put "
                "the study elsewhere, or give the files one by one."
            )


@lru_cache(maxsize=4)
def _field_pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    # ${name} is a variable of OpenFOAM or of a shell.
    return re.compile(rf"(?<!\$)\{{((?:{choices})(?::[^\s{{}}\"']+)?)\}}")


def _text_of(source: Path) -> tuple[str, str]:
    """A mesh or a program has no text."""
    if source.is_dir():
        return "", ""
    with source.open("rb") as file:
        head = file.read(4096)
        if "\0" in decoded(head)[0]:
            return "", ""
        return decoded(head + file.read())


def braces_in(source: Path, columns: Collection[str]) -> tuple[list[str], list[str]]:
    """The fields of a deck, and the short texts in all its braces."""
    text = _text_of(source)[0]
    return _field_pattern(tuple(columns)).findall(text), re.findall(r"\$?\{[^{}\n]{1,80}\}", text)


def write_decks(templates: Sequence[str], fields: Fields, folder: Path) -> None:
    for source, place in deck_files(templates):
        if source.is_dir():
            (folder / place).mkdir()
            continue
        text, encoding = _text_of(source)
        filled, count = _field_pattern(tuple(fields)).subn(lambda field: fields[field[1]], text)
        if not count:
            shutil.copy(source, folder / place)
            continue
        try:
            (folder / place).write_bytes(filled.encode(encoding, errors="surrogateescape"))
        except UnicodeEncodeError:
            raise CallFailed(
                f"a value cannot be written in {encoding}; save {place} as UTF-8"
            ) from None
        shutil.copymode(source, folder / place)
