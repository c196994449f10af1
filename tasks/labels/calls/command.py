"""The template of `--command`: check it, and fill it in for one row. No shell ever sees it."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from labelwise.numerics.errors import InputError, suggest
from labelwise.tasks.labels.calls.fields import check_format, split_field

BRACES = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
# No argument can hold a NUL, so it can mark a placeholder's place while the words are split.
MARK = re.compile("\0(\\d+)\0")
QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.S)
SHELL_OPERATOR = re.compile(r"[|&;]+|[\d&]?[<>].*")
LITERAL_BRACES = "Write {{ and }} for literal braces."


@dataclass(frozen=True)
class Command:
    """A command split into words, with a mark in place of each of `names`."""

    words: tuple[str, ...]
    names: tuple[str, ...]

    def fill(self, text: Mapping[str, str]) -> list[str]:
        """The arguments for one row. A value is never split or expanded again."""
        return [MARK.sub(lambda mark: text[self.names[int(mark[1])]], word) for word in self.words]

    def check(self, columns: Collection[str], workdir: str) -> None:
        known = [*columns, "row_id"]
        for field in self.names:
            check_format(field, known, "--command")
            if (name := split_field(field, known)[0]) not in known:
                raise InputError(
                    f"--command has the placeholder {{{name}}}, but the pool has no such column. "
                    f"{suggest(name, known)} {LITERAL_BRACES}"
                )
        if not MARK.search(self.words[0]):
            _check_program(self.words[0], workdir)


def parse_command(template: str) -> Command:
    names: list[str] = []

    def mark(braces: re.Match[str]) -> str:
        if braces[0] in ("{{", "}}"):
            return braces[0][0]
        if braces[1] is None:
            raise InputError(f"--command has an unmatched {braces[0]!r}. {LITERAL_BRACES}")
        names.append(braces[1])
        return f"\0{len(names) - 1}\0"

    # Marking comes first, so a space or a quote in a column's name needs no quoting.
    marked = BRACES.sub(mark, template)
    try:
        words = shlex.split(marked)
    except ValueError:
        raise InputError(
            "--command has an unbalanced quote or ends in a backslash. Close the quote, or put a "
            "backslash before it."
        ) from None
    if not words or not words[0]:
        raise InputError("--command is empty. Give a program, as in './simulate {speed}'.")
    for word in QUOTED.sub("_", marked).split():
        if SHELL_OPERATOR.fullmatch(word):
            raise InputError(
                f"--command has the shell operator {MARK.sub('…', word)!r}, but no shell runs it. "
                "Wrap the steps in a script and give that, as in './simulate.sh {speed}'."
            )
    program = os.path.expanduser(words[0])  # noqa: PTH111 (Path would drop a leading ./)
    return Command((program, *words[1:]), tuple(names))


def _check_program(program: str, workdir: str) -> None:
    local = Path(workdir, program).absolute()
    search_path = os.pathsep.join(str(Path(workdir, folder)) for folder in os.get_exec_path())
    if shutil.which(local if "/" in program else program, path=search_path):
        return
    if local.is_file() and os.access(local, os.X_OK):
        remedy = f"Write ./{program} for the one in {workdir}."
    elif local.is_file():
        remedy = "The file is not executable: use chmod +x, or put its interpreter before it."
    elif "=" in program:
        remedy = "To set a variable, start the command with env."
    else:
        remedy = f"Put it on the PATH, or give its path, absolute or from {workdir}."
    raise InputError(f"The program {program!r} of --command was not found. {remedy}")
