"""The small program that stands between us and a guarded one; `guard.py` starts it.

    python -I -S supervisor.py LIFELINE_FD OWNER_PID GRACE_SECONDS PROGRAM [ARGUMENT...]

It runs the program until that ends, the owner dies or lets go of the lifeline, or SIGTERM comes.
Then it ends every descendant and exits with the program's status (128 + n for signal n).
It starts once per simulator call, so it imports little, and only from the standard library.
"""

import contextlib
import os
import select
import signal
import sys
import time

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def _set_linux_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _spawn(argv: list[str]) -> int:
    """Start the program as the leader of a new process group."""
    pid = os.fork()
    if pid:
        with contextlib.suppress(OSError):  # both sides set it, as either may run first
            os.setpgid(pid, pid)
        return pid
    try:
        os.setpgid(0, 0)
        _set_linux_option(PR_SET_PDEATHSIG, signal.SIGKILL)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    except OSError as error:
        os.write(2, os.fsencode(f"cannot start {argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(127)


def _parents() -> dict[int, int]:
    """The parent of every process."""
    if sys.platform != "linux":
        with os.popen("exec /bin/ps -A -o pid= -o ppid=") as table:
            return {int(pid): int(parent) for pid, parent in map(str.split, table)}
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
            parents[int(pid)] = int(stat.read().rpartition(b")")[2].split()[1])
    return parents


def _descendants(ancestor: int) -> set[int]:
    parents = _parents()
    found: set[int] = set()
    generation = {ancestor}
    while generation := {pid for pid in parents if parents[pid] in generation} - found:
        found |= generation
    return found


def _send(target: int, number: int) -> bool:
    """Signal a process, or a group if negative, and say whether it was there."""
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


class Family:
    """The program and all that it starts, in its process group or not (mpirun, timeout)."""

    def __init__(self, argv: list[str]) -> None:
        # Orphans become our children, so on Linux not even a daemon gets away.
        _set_linux_option(PR_SET_CHILD_SUBREAPER, 1)
        self.leader = _spawn(argv)
        self.status: int | None = None

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def end(self, grace: float) -> None:
        """Ask them all to stop, and after `grace` seconds kill those that have not."""
        strays: set[int] = set()
        for number, patience in [(signal.SIGTERM, grace), *[(signal.SIGKILL, 0.1)] * 50]:
            if not self._any_left(strays):
                return
            strays = self._strays(strays)
            for target in (-self.leader, *strays):
                _send(target, number)
            deadline = time.monotonic() + patience
            while self._any_left(strays) and time.monotonic() < deadline:
                time.sleep(0.005)

    def _any_left(self, strays: set[int]) -> bool:
        return self.reap() or any(_send(target, 0) for target in (-self.leader, *strays))

    def _strays(self, known: set[int]) -> set[int]:
        """The living descendants that a signal to the group would miss."""
        strays = set()
        for pid in known | _descendants(os.getpid()):
            with contextlib.suppress(OSError):
                if os.getpgid(pid) != self.leader:
                    strays.add(pid)
        return strays


def supervise(argv: list[str], *, lifeline: int, owner: int, grace: float) -> int:
    signals, signals_in = os.pipe()
    os.set_blocking(signals_in, False)
    signal.set_wakeup_fd(signals_in)
    for number in (signal.SIGCHLD, *STOP_SIGNALS):
        signal.signal(number, lambda *_: None)
    family = Family(argv)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a socket there must close with the program
    # A fork of the owner keeps the lifeline open, so the owner is watched as well.
    while family.status is None and os.getppid() == owner:
        ready = select.select([lifeline, signals], [], [], 0.5)[0]
        if lifeline in ready or (ready and STOP_SIGNALS.intersection(os.read(signals, 512))):
            break
        family.reap()
    family.end(grace)
    return 128 + signal.SIGKILL if family.status is None else family.status


if __name__ == "__main__":
    # select() cannot watch the high descriptors that a busy owner may hand us.
    low_lifeline = os.dup(int(sys.argv[1]))
    os.close(int(sys.argv[1]))
    os._exit(
        supervise(
            sys.argv[4:], lifeline=low_lifeline, owner=int(sys.argv[2]), grace=float(sys.argv[3])
        )
    )
