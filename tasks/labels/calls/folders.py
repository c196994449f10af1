"""A folder for each row: its decks go in, its command runs there, and its output stays."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import count
from pathlib import Path

from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Kinds, Label
from labelwise.storage.kinds.classes import UNKNOWN_CLASS
from labelwise.tasks.labels.calls.answers import CallFailed, labels_from_output
from labelwise.tasks.labels.calls.attempts import Tail, failure_with
from labelwise.tasks.labels.calls.command import Command, parse_command
from labelwise.tasks.labels.calls.decks import braces_in, check_templates, deck_files, write_decks
from labelwise.tasks.labels.calls.fields import Fields, check_format, split_field
from labelwise.tasks.labels.calls.outputs import STDERR, STDOUT, Reading, parse_reading

_SCRIPT = re.compile(r".*\.(py|sh|bash|r|jl|m|pl|rb|js|awk|tcl|lua|jar)", re.I)


@dataclass(frozen=True)
class Folders:
    command: str
    templates: tuple[str, ...]
    read: tuple[str, ...]
    kinds: Kinds
    workdir: str
    runs: Path

    @property
    def runs_inside(self) -> bool:
        """A plain command that goes to a queue still runs in `workdir`."""
        return bool(self.templates or self.read)

    def check(self, columns: Collection[str], inputs: Collection[str]) -> list[str]:
        """Refuse what would make every call fail, and return what only looks wrong."""
        check_templates(self.templates, self.runs)
        self._readings()
        command, known = self._command(), [*columns, "row_id"]
        places = {place: source for source, place in deck_files(self.templates)}
        program, *arguments = command.words
        if "/" in program:
            program = str(places.get(Path(program), program))
        Command((program, *arguments), command.names).check(columns, self.workdir)
        if not self.templates:
            return []
        used = {split_field(field, known)[0] for field in self.fields(known)}
        others = [each for source in places.values() for each in braces_in(source, known)[1]]
        unused = [name for name in inputs if name not in used]
        notices = [_unused(name, others, used) for name in unused]
        if not used:
            raise InputError(
                "Neither the templates nor the command name a column, so every row would get the "
                f"same label. {' '.join(notices[:3])}"
            )
        return notices[:10] + [f"{len(notices) - 10:,} more inputs are unused."] * (
            len(notices) > 10
        )

    def fields(self, known: Collection[str]) -> Iterator[str]:
        """Those of the command and of every deck."""
        yield from self._command().names
        for source, _ in deck_files(self.templates):
            for field in braces_in(source, known)[0]:
                check_format(field, known, str(source))
                yield field

    def folder_of(self, row: int, row_id: str) -> Path:
        """The position keeps apart the ids that a file system would not."""
        plain = re.sub(r"[^\w.-]", "_", row_id, flags=re.A)[:60]
        return self.runs / (str(row) if row_id == str(row) else f"{row}-{plain}")

    def prepare(self, folder: Path, fields: Fields) -> list[str]:
        """Make the folder, and return the command's arguments."""
        if folder.exists():
            # An earlier try's output must not be read as this one's.
            aside = (folder.with_name(f"{folder.name}~{number}") for number in count(1))
            folder.rename(next(path for path in aside if not path.exists()))
        folder.mkdir(parents=True)
        write_decks(self.templates, fields, folder)
        return self._command().fill(fields)

    def labels(self, folder: Path) -> dict[str, Label]:
        """Those of the targets that can be read. With none, CallFailed."""
        labels: dict[str, Label] = {}
        causes, readings = [], self._readings()
        for target, reading in readings.items():
            try:
                labels[target] = reading.label(folder, self.kinds[target])
            except CallFailed as cause:
                causes.append(str(cause))
        if printed := {name: kind for name, kind in self.kinds.items() if name not in readings}:
            try:
                labels |= labels_from_output(Tail.of(folder / STDOUT).text(), printed)
            except CallFailed as cause:
                causes.append(str(cause))
        if not labels or any(UNKNOWN_CLASS in cause for cause in causes):
            raise failure_in(folder, "; ".join(causes))
        return labels

    def _readings(self) -> dict[str, Reading]:
        readings = [parse_reading(text, self.kinds) for text in self.read]
        by_target = {reading.target: reading for reading in readings}
        if len(by_target) < len(readings):
            raise InputError("Two of --read name the same target. Keep one for each.")
        return by_target

    def _command(self) -> Command:
        """The program and any script are found from `workdir`, as if the command ran there."""
        command = parse_command(self.command)
        if not self.runs_inside:
            return command
        inside = {Path(template).name for template in self.templates}
        inside |= {reading.file for reading in self._readings().values()}

        def located(word: str, *, is_program: bool) -> str:
            if "\0" in word or inside.intersection(Path(word).parts[:1]):
                return word
            # Any other file that a word happens to name may be one that the command overwrites.
            path = os.path.join(self.workdir, word)  # noqa: PTH118 (Path would drop a final /)
            is_script = _SCRIPT.fullmatch(word) and os.path.isfile(path)  # noqa: PTH113
            is_runnable = "/" in word and (is_program or shutil.which(path))
            return path if is_runnable or (is_script and not is_program) else word

        words = (located(word, is_program=not place) for place, word in enumerate(command.words))
        return Command(tuple(words), command.names)


def failure_in(folder: Path, cause: object) -> CallFailed:
    errors = Tail.of(folder / STDERR)
    failure = failure_with(cause, errors if errors.text().strip() else Tail.of(folder / STDOUT))
    return CallFailed(f"{failure}\nIts files are in {folder}.")


def _unused(name: str, braces: list[str], used: Collection[str]) -> str:
    others = {each.casefold(): each for each in braces if each[1:-1].partition(":")[0] not in used}
    near = get_close_matches(f"{{{name}}}".casefold(), others, n=1, cutoff=0.75)
    return (
        f"The input {name!r} is used in no template and not in the command, so it cannot affect a "
        f"label. Write {{{name}}} where it belongs"
        + (f"; {others[near[0]]} is left as it stands." if near else ", or give it to --ignore.")
    )
