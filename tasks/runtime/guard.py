"""Start a program so that neither it nor its descendants outlive us, even after kill -9."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Guarded:
    """A running program. Its descendants end when it does, and all end on `stop` or with us.

    They are in a session of their own, so Ctrl-C reaches only us. They get SIGTERM, and SIGKILL
    `grace` seconds later. `process` has the program's pipes and its exit status (128 + n for
    signal n, and 127 if it could not start). The streams are given as for `subprocess.Popen`.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: int = subprocess.DEVNULL,
        stderr: int = subprocess.DEVNULL,
        grace: float = 1.0,
    ) -> None:
        # The kernel closes our end of the lifeline however we die.
        far_end, near_end = os.pipe()
        self._lifeline = os.fdopen(near_end, "wb")
        supervisor = [sys.executable, "-I", "-S", str(SUPERVISOR)]
        try:
            self.process = subprocess.Popen(
                [*supervisor, str(far_end), str(os.getpid()), str(grace), *argv],
                cwd=cwd,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[far_end],
                start_new_session=True,
            )
        except BaseException:
            self._lifeline.close()
            raise
        finally:
            os.close(far_end)

    def stop(self) -> int:
        """End whatever still runs, wait until it is gone, and return the exit status."""
        self._lifeline.close()
        self.process.terminate()
        status = self.process.wait()
        for pipe in (self.process.stdout, self.process.stderr):
            if pipe is not None:
                pipe.close()
        return status

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def describe_exit(status: int) -> str:
    """An exit status in words, such as 'exited with status 139 (SIGSEGV)'."""
    try:
        name = signal.Signals(-status if status < 0 else status - 128).name
    except ValueError:
        return f"exited with status {status}"
    return f"exited with status {status} ({name})"
