"""One attempt at a label: run a simulator, or ask an oracle's process, and watch the clock."""

import contextlib
import json
import math
import os
import re
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from labelwise.storage.kinds import Kinds, Label, kinds_to_json
from labelwise.tasks.labels.calls.answers import CUT, CallFailed, labels_from_output
from labelwise.tasks.runtime.guard import Guarded, describe_exit

KEPT_BYTES = 1 << 16
SHOWN_CHARACTERS = 2000
POLL_SECONDS = 0.05
# A quick function may well need a library that is slow to import.
LEAST_IMPORT_SECONDS = 10.0
# Colours, byte-order marks, and the NULs that pad ASCII in UTF-16.
DECORATION = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\A(\xff\xfe|\xfe\xff|\xef\xbb\xbf)|\0")


class Abandoned(Exception):
    """Nobody waits for this call any more."""


class Tail:
    """The end of a stream, in bounded memory."""

    def __init__(self) -> None:
        self._kept = b""

    @classmethod
    def of(cls, path: Path) -> "Tail":
        """Empty if there is no such file."""
        tail = cls()
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            while chunk := file.read(1 << 20):
                tail.add(chunk)
        return tail

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > 4 * KEPT_BYTES:
            # Blank lines must not push the label out, nor a cut line pass for a number.
            body = self._kept.rstrip()
            blank = self._kept[len(body) :]
            gap = b"\n" if b"\n" in blank else blank[-1:]
            cut = CUT.encode() if len(body) > KEPT_BYTES else b""
            self._kept = cut + body[-KEPT_BYTES:] + gap

    def text(self) -> str:
        return DECORATION.sub(b"", self._kept).decode(errors="replace")


def failure_with(cause: object, output: Tail) -> CallFailed:
    return CallFailed(f"{cause}\n{output.text().strip()[-SHOWN_CHARACTERS:]}".rstrip())


def _read_until(
    finished: Callable[[], bool],
    sinks: Mapping[IO[bytes] | socket.socket | None, Callable[[bytes], None]],
    program: Guarded,
    *,
    timeout: float | None,
    abandoned: Callable[[], bool],
) -> None:
    """Pass each stream to its sink until `finished`, or the program's end, or TimeoutError."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    pause = 0.001
    with selectors.DefaultSelector() as selector:
        for stream, sink in sinks.items():
            if stream is not None:
                selector.register(stream, selectors.EVENT_READ, sink)
        while True:
            ended = program.process.poll() is not None
            # With no stream to show its end, look often at first and seldom later.
            pause = 0.001 if selector.get_map() else min(1.2 * pause, POLL_SECONDS)
            ready = selector.select(0 if ended else POLL_SECONDS if selector.get_map() else pause)
            for key, _ in ready:
                try:
                    chunk = os.read(key.fd, KEPT_BYTES)
                except ConnectionResetError:
                    chunk = b""
                if chunk:
                    key.data(chunk)
                else:
                    selector.unregister(key.fileobj)
            if finished() or (ended and not ready):
                return
            if abandoned():
                raise Abandoned
            if not ended and time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {timeout:g} s")


def _start(argv: Sequence[str], workdir: str, **streams: Any) -> Guarded:
    try:
        return Guarded(argv, cwd=workdir, **{"stdout": subprocess.PIPE, **streams})
    except (OSError, ValueError) as error:  # no such folder; an argument too long, or with a NUL
        raise CallFailed(f"could not be started: {error}") from None


def run_command(
    argv: Sequence[str],
    *,
    kinds: Kinds,
    workdir: str,
    timeout: float | None,
    abandoned: Callable[[], bool],
) -> dict[str, Label]:
    """The labels that one run of a simulator prints, or CallFailed."""
    output, errors = Tail(), Tail()
    with _start(argv, workdir, stderr=subprocess.PIPE) as program:
        sinks: dict[Any, Callable[[bytes], None]] = {
            program.process.stdout: output.add,
            program.process.stderr: errors.add,
        }
        try:
            _read_until(lambda: False, sinks, program, timeout=timeout, abandoned=abandoned)
            if program.process.returncode:
                raise CallFailed(describe_exit(program.process.returncode))
            return labels_from_output(output.text(), kinds)
        except (CallFailed, TimeoutError) as cause:
            raise failure_with(cause, errors if errors.text().strip() else output) from None


def run_to_files(
    argv: Sequence[str],
    *,
    output: Path,
    errors: Path,
    timeout: float | None,
    abandoned: Callable[[], bool],
) -> str | None:
    """Run a simulator in the folder of `output`, and say how it failed, if it did."""
    with (
        output.open("wb") as out,
        errors.open("wb") as err,
        _start(argv, str(output.parent), stdout=out.fileno(), stderr=err.fileno()) as program,
    ):
        try:
            _read_until(lambda: False, {}, program, timeout=timeout, abandoned=abandoned)
        except TimeoutError as cause:
            return str(cause)
        return describe_exit(status) if (status := program.process.returncode) else None


class OracleProcess:
    """A guarded process that has imported the oracle. Its errors are CallFailed."""

    def __init__(
        self,
        oracle: str,
        *,
        columns: Collection[str],
        kinds: Kinds,
        workdir: str,
        timeout: float | None,
        abandoned: Callable[[], bool],
    ) -> None:
        # -P: the user's files must not shadow what the worker imports. -u: a crash keeps output.
        argv = [sys.executable, "-P", "-u", "-m", "labelwise.tasks.labels.calls.oracle_worker"]
        self._channel, far_end = socket.socketpair()
        with far_end, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._channel.close)
            self._channel.setblocking(True)
            self._program = _start(argv, workdir, stdin=far_end.fileno(), stderr=subprocess.STDOUT)
            on_failure.callback(self._program.stop)
            far_end.close()
            setup = {"columns": list(columns), "kinds": kinds_to_json(kinds), "workdir": "."}
            patience = timeout and max(timeout, LEAST_IMPORT_SECONDS)
            try:
                self.ask({"oracle": oracle, **setup}, timeout=patience, abandoned=abandoned)
            except CallFailed as failure:
                if not isinstance(failure.__context__, TimeoutError):
                    raise
                raise CallFailed(
                    f"importing it {failure}\nMove slow work into the function, or raise --timeout."
                ) from None
            on_failure.pop_all()

    @property
    def alive(self) -> bool:
        return self._program.process.poll() is None

    def ask(
        self, message: Mapping[str, Any], *, timeout: float | None, abandoned: Callable[[], bool]
    ) -> dict[str, Label]:
        """Send one message and return the reply's labels. A timeout ends the process."""
        received, output = bytearray(), Tail()
        with contextlib.suppress(ConnectionError):  # its death is reported below
            self._channel.sendall(json.dumps(message, default=float).encode() + b"\n")
        try:
            _read_until(
                lambda: received.endswith(b"\n"),
                {self._channel: received.extend, self._program.process.stdout: output.add},
                self._program,
                timeout=timeout,
                abandoned=abandoned,
            )
        except TimeoutError as cause:
            self.close()
            raise failure_with(cause, output) from None
        except BaseException:
            self.close()
            raise
        if not received.endswith(b"\n"):
            raise failure_with(
                f"the oracle's process {describe_exit(self._program.stop())}", output
            )
        reply = json.loads(received)
        if "error" in reply:
            raise failure_with(reply["error"], output)
        return dict(reply["labels"])

    def close(self) -> None:
        """End the process, with a moment for an idle one to run its exit handlers."""
        self._channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._program.process.wait(0.25)
        self._program.stop()
