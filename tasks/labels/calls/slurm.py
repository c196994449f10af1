"""Slurm's own commands, and what a job leaves in its row's folder. `sacct` is never needed."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.records import replacing
from labelwise.tasks.labels.calls.attempts import Tail
from labelwise.tasks.labels.calls.outputs import STDERR, STDOUT

_PATIENCE_SECONDS = 180
_LOG, _COMMAND, _CLAIM, _STATUS = "slurm.log", "job-command.sh", "job-id.txt", "job-status.txt"
# No text of the user's is in it. Its argument is the row's folder.
_SCRIPT = f"""#!/bin/sh
cd "$1" || exit 1
# Should a row ever be queued twice, only the first job to start runs it.
(set -C; echo "$SLURM_JOB_ID" > {_CLAIM}) 2>/dev/null
[ "$(cat {_CLAIM})" = "$SLURM_JOB_ID" ] || exit 0
# A job that is stopped leaves no status, even if its command ends as if all were well.
trap 'exit 143' TERM INT
sh {_COMMAND} < /dev/null > {STDOUT} 2> {STDERR}
status=$?
echo $status > {_STATUS}.partial && mv {_STATUS}.partial {_STATUS}
exit $status
"""
# The states in which Slurm itself ended a job.
STOPPED = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "timed out at the queue's time limit",
    "DEADLINE": "timed out at its deadline",
    "OUT_OF_MEMORY": "ran out of memory",
    "NODE_FAIL": "was lost with its node",
    "BOOT_FAIL": "was lost with its node",
    "PREEMPTED": "was preempted",
}
_ENDED = {*STOPPED, "COMPLETED", "FAILED"}
_LOGGED = {"TIME LIMIT": "TIMEOUT", "NODE FAILURE": "NODE_FAIL", "PREEMPTION": "PREEMPTED"}
_OWN_OPTIONS = re.compile(
    r"--(array|wrap|wait|test-only|clusters?|job-name|chdir|output|error)(=.*)?|-[aWMJDoe].*"
)


class Job(NamedTuple):
    id: str
    state: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class Refused(InputError):
    """`sbatch` did not say that it took the job."""


def parse_options(texts: Sequence[str]) -> list[str]:
    try:
        options = [word for text in texts for word in shlex.split(text)]
    except ValueError:
        raise InputError("--submit-options has an unbalanced quote. Close it.") from None
    for previous, word in zip(["--=", *options], options, strict=False):
        if _OWN_OPTIONS.fullmatch(word):
            raise InputError(
                f"--submit-options has {word}, but labelwise names each row's job, places it and "
                "follows it itself. Leave that option out."
            )
        if not word.startswith("-") and (not previous.startswith("-") or "=" in previous):
            raise InputError(
                f"--submit-options has {word!r}, which is no option of sbatch. Write them as in "
                "--submit-options '--partition=short --time=30'."
            )
    return options


def _call(program: str, *arguments: str, script: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which(program):
        raise InputError(
            f"Slurm's {program} was not found. Run this on a login node of the cluster, or give "
            "--submit '' to run the commands here."
        )
    # The user's own filters would hide jobs, which would then seem to have vanished.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(
            [program, *arguments],
            input=script,
            env=env,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _unreachable(f"{program} gave no answer in {_PATIENCE_SECONDS} s") from None


def _unreachable(cause: str) -> LabelwiseError:
    return LabelwiseError(
        f"Slurm cannot be reached ({cause.strip()}). The jobs are left as they are; run the study "
        "again when it is back."
    )


def _sbatch(*arguments: str) -> str:
    done = _call("sbatch", *arguments, script=_SCRIPT)
    if done.returncode:
        raise Refused(
            f"Slurm did not take a job: {' '.join(done.stderr.split())}. Correct "
            "--submit-options, or run the study again when the queue takes jobs."
        )
    return done.stdout


def try_options(options: Sequence[str]) -> None:
    _sbatch(*options, "--test-only")


def write_command(
    folder: Path, argv: Sequence[str], cwd: str | None, timeout: float | None
) -> None:
    if any("\0" in word for word in argv):
        raise ValueError("an argument holds a NUL")
    # Slurm's own limit counts in minutes.
    limit = ["timeout", "-k", "5", f"{timeout:f}"] if timeout else []
    start = f"cd {shlex.quote(cwd)} && " if cwd else ""
    with replacing(folder / _COMMAND) as file:
        file.write(os.fsencode(f"{start}exec {shlex.join([*limit, *argv])}\n"))


def submit(name: str, folder: Path, options: Sequence[str]) -> str:
    """The job's id."""
    log = str(folder / _LOG)
    # Slurm expands %j and the like in this path, unless it has a backslash.
    log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
    own = [f"--job-name={name}", f"--chdir={folder}", f"--output={log}", "--open-mode=append"]
    printed = _sbatch(*options, *own, "--parsable", "/dev/stdin", str(folder))
    return printed.strip().rpartition("\n")[2].partition(";")[0]


def jobs_by_name(users: Collection[int]) -> dict[str, list[Job]]:
    """These users' jobs. Slurm forgets those that have ended, as a rule after five minutes."""
    if not users:
        return {}
    shown = ["--all", "--states=all", f"--user={','.join(map(str, users))}", "--format=%i|%T|%j"]
    done = _call("squeue", "--noheader", *shown)
    if done.returncode:
        raise _unreachable(done.stderr)
    jobs: dict[str, list[Job]] = {}
    for job_id, state, name in re.findall(r"^(\S+?)\|(\w+)\|(.*)$", done.stdout, re.M):
        jobs.setdefault(name, []).append(Job(job_id, state))
    return jobs


def cancel(jobs: Sequence[Job]) -> None:
    if jobs and (done := _call("scancel", "--quiet", *(job.id for job in jobs))).returncode:
        raise _unreachable(done.stderr)


def started_as(folder: Path) -> str:
    """The id of the job that began to run in this folder, if one did."""
    return Tail.of(folder / _CLAIM).text().strip()


def exit_status(folder: Path) -> int | None:
    status = Tail.of(folder / _STATUS).text().strip()
    return int(status) if status.isdecimal() else None


def logged_state(folder: Path) -> str | None:
    """How Slurm stopped a job that it has since forgotten."""
    stops = re.findall(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT (.*)", Tail.of(folder / _LOG).text())
    if not stops or "REQUEUE" in stops[-1]:
        return None
    state = next((state for words, state in _LOGGED.items() if words in stops[-1]), "CANCELLED")
    # A job that was preempted, or lost its node, may have been run again and have finished.
    return state if state in ("CANCELLED", "TIMEOUT") or exit_status(folder) is None else None
