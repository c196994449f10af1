"""The targets that `--read NAME=FILE:REGEX` takes from a simulator's output files."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.kinds import Label, LabelError, TargetKind
from labelwise.tasks.labels.calls.answers import CallFailed
from labelwise.tasks.labels.calls.decks import decoded

STDOUT, STDERR = "stdout.txt", "stderr.txt"
_STREAMS = {"stdout": STDOUT, "stderr": STDERR}
_EXAMPLE = r"--read 'gain=out.log:gain\s*=\s*(\S+)'"


@dataclass(frozen=True)
class Reading:
    """With no pattern, the file is read as a program's printed output is."""

    target: str
    file: str
    pattern: re.Pattern[str] | None

    def label(self, folder: Path, kind: TargetKind) -> Label:
        path = folder / self.file
        if not path.is_file():
            path = folder / _STREAMS.get(self.file, self.file)
        if not path.is_file():
            raise CallFailed(f"it left no file {self.file} to read {self.target} from")
        text = re.sub(r"\r\n?", "\n", decoded(path.read_bytes())[0].removeprefix("\ufeff"))
        if self.pattern is None:
            found = text.strip().splitlines()
        else:
            group = min(1, self.pattern.groups)
            found = [match[group] or "" for match in self.pattern.finditer(text)]
        if not found:
            lack = f"has no match of {self.pattern.pattern}" if self.pattern else "is empty"
            raise CallFailed(f"{self.file} {lack}, for {self.target}")
        try:
            label = kind.from_matches(found) if self.pattern else kind.from_output(text)
            fault = "is no label"
        except LabelError as error:
            label, fault = None, str(error)
        if label is None:
            raise CallFailed(f"{self.target} in {self.file}, {found[-1][:200]!r}, {fault}")
        return label


def parse_reading(text: str, targets: Collection[str]) -> Reading:
    # A target's name may hold an equals sign, and a pattern nearly always does.
    named = [target for target in targets if text.startswith(f"{target}=")]
    name = max(named, key=len) if named else text.partition("=")[0]
    file, _, pattern = text[len(name) + 1 :].partition(":")
    name, file = name if named else name.strip(), file.strip()
    if not name or not file:
        raise InputError(f"Cannot read --read {text!r}. Write NAME=FILE:REGEX, as in {_EXAMPLE}.")
    if name not in targets:
        raise InputError(f"--read names {name!r}, which is no target. {suggest(name, targets)}")
    if file.startswith(("/", "~")) or ".." in PurePosixPath(file).parts:
        raise InputError(
            f"--read names {file}, which all rows would share. Give the name of a file that the "
            "command writes in the folder where it runs."
        )
    try:
        return Reading(name, file, re.compile(pattern, re.MULTILINE) if pattern else None)
    except re.error as error:
        raise InputError(
            f"The pattern of --read {text!r} is no regular expression: {error}. Put a backslash "
            "before a bracket that stands for itself."
        ) from None
