"""Simulators and oracles, as real processes."""

import contextlib
import pickle
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from functools import partial

import distributed
import psutil
import pytest

from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Number
from labelwise.tasks.labels.calls import attempts
from labelwise.tasks.labels.calls.answers import CallFailed, labels_from_output
from labelwise.tasks.labels.calls.attempts import KEPT_BYTES, Tail
from labelwise.tasks.labels.calls.command import parse_command
from labelwise.tasks.labels.calls.dispatch import Caller, Request, call_all, load_function
from labelwise.tasks.labels.calls.oracle_worker import adapt
from labelwise.tasks.runtime.guard import Guarded

PYTHON = f"{shlex.quote(sys.executable)} -I -S"
# Row 0 answers. The others start a grandchild in another session, and hang.
HANGING = """
import os, signal, subprocess, time
def hang(x):
    if float(x) == 0:
        return 7
    if os.path.exists("ignore-sigterm"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    grandchild = subprocess.Popen(["sleep", "120"], start_new_session=True)
    with open("pids", "a") as pids:
        pids.write(f"{os.getpid()} {grandchild.pid} ")
    time.sleep(120)
if __name__ == "__main__":
    import sys
    print(hang(sys.argv[1]))
"""
HANG_COMMAND = {"command": f"{PYTHON} hanging.py {{x}}"}
HANG_ORACLE = {"oracle": "hanging:hang"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING)
    (tmp_path / "pids").touch()
    return tmp_path


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 3, "host": "127.0.0.1"}
    with distributed.Client(**options, protocol="tcp", dashboard_address=None) as client:
        yield client


def make(folder, *, command=None, oracle=None, targets=("y",), timeout=None, retries=0):
    return Caller(command, oracle, dict.fromkeys(targets, Number()), str(folder), timeout, retries)


def rows(count):
    return [Request(i, f"{i:03}", {"x": str(i)}, {"x": float(i)}) for i in range(count)]


def outcomes(caller, requests, parallel=1, client=None):
    found = call_all(caller, requests, parallel=parallel, client=client)
    return sorted(found, key=lambda outcome: outcome.row)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pids(folder):
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def living(folder):
    found = []
    for pid in pids(folder):
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -9 $$", 137)])
def test_guard_passes_on_the_status_and_ends_leftovers(folder, script, status):
    with Guarded(["sh", "-c", f"sleep 120 & echo $! > pids; {script}"], cwd=folder) as program:
        assert program.process.wait() == status
        assert pids(folder) and not living(folder)


def test_values_reach_the_program_as_they_are(folder):
    cell = 'a b\'; $(touch made) {row_id} "é"\n*'
    (folder / "echo.py").write_text(
        "import sys; open('got', 'w').write(ascii([sys.stdin.read(), *sys.argv[1:]])); print(1)"
    )
    template = PYTHON + " echo.py --t={bob's size [m.m]} '{row_id} {{x}}' {empty} '|'"
    caller = pickle.loads(pickle.dumps(make(folder, command=template)))
    text = {"bob's size [m.m]": cell, "empty": ""}
    caller.check(text)
    assert outcomes(caller, [Request(4, "00042", text, {})])[0].values == {"y": 1}
    assert (folder / "got").read_text() == ascii(["", f"--t={cell}", "00042 {x}", "", "|"])
    assert not (folder / "made").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo {sped}", "Did you mean 'speed'"),
        ("echo 'a", "unbalanced quote"),
        ("echo {speed", "unmatched"),
        ("", "empty"),
        ("no-such-program {speed}", "not found"),
        ("./hanging.py", "chmod"),
        ("echo 1 | cat", "script"),
        ("echo 1 >{row_id}.txt", "script"),
        ("echo 1 2>&1", "script"),
    ],
)
def test_bad_commands_are_refused(folder, command, message):
    with pytest.raises(InputError, match=message):
        make(folder, command=command).check(["speed"])


def test_braces_around_a_placeholder():
    assert parse_command("p '{{\"a\": {x}}}'").fill({"x": "1"}) == ["p", '{"a": 1}']


@pytest.mark.parametrize(
    ("output", "targets", "labels"),
    [
        (b"step 1\n0\n\n  \n", "a", {"a": 0}),
        (b"\xff\xfa\n50%\r\x1b[32m-1.5D+02\x1b[0m\r\n", "a", {"a": -150}),
        ("1e-9\r\n".encode("utf-16"), "a", {"a": 1e-9}),
        (b"1, nan 3", "abc", {"a": 1, "c": 3}),
        (b"1,,3", "abc", {"a": 1, "c": 3}),
        (b'{"b": 2, "a": null, "note": "ok"}', "ab", {"b": 2}),
        (b"x" * 10**6 + b"\n5" + b"\n" * 10**6, "a", {"a": 5}),
        (b"x" + b" " * 10**6 + b"5", "a", None),
        (b"1" * 10**6, "a", None),
        *[(bad, "a", None) for bad in (b"", b"nan", b"inf", b"1,5", b"1_0", b"y=3", b'{"b": 1}')],
        (b"1 2", "abc", None),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_the_label_is_the_last_line(output, targets, labels):
    tail, kinds = Tail(), dict.fromkeys(targets, Number())
    for start in range(0, len(output), 4096):
        tail.add(output[start : start + 4096])
    assert len(tail.text()) < 5 * KEPT_BYTES
    if labels is None:
        with pytest.raises(CallFailed):
            labels_from_output(tail.text(), kinds)
    else:
        assert labels_from_output(tail.text(), kinds) == labels


def test_failures_are_retried_and_keep_their_error_output(folder):
    script = "echo >> n$0; [ $0 = 0 -a $(wc -l < n$0) = 2 ] && exec echo 4; echo diverged >&2"
    caller = make(folder, command=f"sh -c '{script}; exit 9' {{x}}", retries=2)
    mended, failed = outcomes(caller, rows(2))
    assert (mended.values, mended.error, mended.attempts) == ({"y": 4}, None, 2)
    assert (failed.values, failed.attempts) == ({}, 3)
    assert failed.error == "exited with status 9\ndiverged"


def test_a_cell_that_cannot_be_an_argument_fails_its_row(folder):
    (outcome,) = outcomes(make(folder, command="echo {x}"), [Request(0, "0", {"x": "\0"}, {})])
    assert "could not be started" in outcome.error


def test_a_timeout_ends_the_whole_family(folder):
    command = "sh -c 'sleep 120 & echo $$ $! > pids; wait'"
    (outcome,) = outcomes(make(folder, command=command, timeout=0.3), rows(1))
    assert outcome.error == "timed out after 0.3 s"
    assert not living(folder)


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.slow
def test_calls_overlap_but_wait_for_the_consumer(folder, client, on_dask):
    script = "echo $$ >> pids; until [ $(wc -l < pids) -ge 3 ]; do sleep 0.02; done; echo $0"
    caller = make(folder, command=f"sh -c '{script}' {{x}}", timeout=60)
    labels = {}
    for outcome in call_all(caller, rows(6), parallel=3, client=client if on_dask else None):
        time.sleep(0.1 * (len(labels) < 2))  # time for a call to start too early
        assert len(pids(folder)) <= len(labels) + 3
        labels[outcome.row] = outcome.values["y"]
    assert labels == {row: row for row in range(6)}


@pytest.mark.parametrize(("source", "on_dask"), [(HANG_COMMAND, False), (HANG_ORACLE, True)])
@pytest.mark.slow
def test_closing_ends_the_calls_in_flight(folder, client, source, on_dask, monkeypatch):
    if not on_dask:
        monkeypatch.setattr(attempts, "Guarded", partial(Guarded, grace=0.1))
        (folder / "ignore-sigterm").touch()
    caller = make(folder, **source)
    calls = call_all(caller, rows(9), parallel=3, client=client if on_dask else None)
    assert next(calls).values == {"y": 7}
    eventually(lambda: len(living(folder)) == 4)
    calls.close()
    assert not living(folder)


@pytest.mark.parametrize(
    ("source", "number", "on_dask"),
    [
        (HANG_COMMAND, signal.SIGKILL, False),
        (HANG_ORACLE, signal.SIGKILL, False),
        (HANG_COMMAND, signal.SIGINT, False),
        (HANG_COMMAND, signal.SIGKILL, True),
    ],
)
@pytest.mark.slow
def test_nothing_outlives_a_killed_run(folder, client, source, number, on_dask):
    cluster = f"__import__('distributed').Client({client.scheduler.address!r})" if on_dask else None
    script = f"""
        import signal
        from labelwise.storage.kinds import Number
        from labelwise.tasks.labels.calls.dispatch import Caller
        from labelwise.tasks.labels.calls.dispatch import Request
        from labelwise.tasks.labels.calls.dispatch import call_all
        signal.signal(signal.SIGINT, signal.default_int_handler)
        list(call_all({make(folder, **source)!r}, {rows(4)!r}, parallel=2, client={cluster}))
    """
    argv = [sys.executable, "-c", textwrap.dedent(script)]
    with Guarded(argv, stderr=subprocess.DEVNULL) as cleanup:
        eventually(lambda: len(living(folder)) == 4)
        # The guard would end the family itself, so it is held still while the run is killed.
        guard = psutil.Process(cleanup.process.pid)
        guard.suspend()
        try:
            guard.children()[0].send_signal(number)
            eventually(lambda: not living(folder))
        finally:
            guard.resume()


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda x, row_id, scale=2: (x, row_id, scale), (1.5, "007", 2)),
        (lambda x, /, *, kind: (x, kind), (1.5, None)),
        (lambda **cells: cells, {"x": 1.5, "kind": None, "row_id": "007"}),
        (lambda row, scale=2: row, {"x": 1.5, "kind": None, "row_id": "007"}),
        (lambda rows: (rows.tolist(), rows.dtype.kind), ([7], "i")),
    ],
)
def test_parameters_decide_what_an_oracle_gets(function, given):
    call = adapt(function, "m:f", ["x", "kind"])
    assert call(7, {"x": 1.5, "kind": None, "row_id": "007"}) == given


@pytest.mark.slow
def test_an_oracle_survives_bad_rows_and_is_imported_only_when_needed(folder):
    source = """
        import os, sys, time
        print('{"labels": {}}')
        if not open("pids").read(): time.sleep(0.6)
        open("pids", "a").write(f"{os.getpid()} ")
        def f(x):
            os.write(1, b'{"labels": {"a": -1}}\\n' * 9999)
            if x == 3: raise KeyError("no mesh")
            if x == 5: os.kill(os.getpid(), 9)
            if x == 6: sys.exit(0)
            if x == 7: time.sleep(120)
            return {0: (1, 2), 1: {"b": 3, "a": None}, 2: None, 4: "12", 8: [float("nan"), 0]}[x]
    """
    (folder / "sub").mkdir()
    (folder / "sub" / "json.py").write_text(textwrap.dedent(source))
    caller = make(folder, oracle="sub/json.py:f", targets=("a", "b"), timeout=0.5)
    found = outcomes(caller, rows(9))
    labelled = {outcome.row: outcome.values for outcome in found if outcome.error is None}
    assert labelled == {0: {"a": 1, "b": 2}, 1: {"b": 3}, 8: {"b": 0}}
    assert "KeyError: 'no mesh'" in found[3].error and "line 8" in found[3].error
    assert "SIGKILL" in found[5].error and "status 0" in found[6].error
    assert found[7].error.startswith("timed out")
    assert len(pids(folder)) == 4 and not living(folder)


@pytest.mark.slow
def test_a_dask_worker_ends_an_oracle_that_nobody_uses(folder, client, monkeypatch):
    monkeypatch.setattr("labelwise.tasks.labels.calls.dispatch.IDLE_SECONDS", 0.2)
    (folder / "own.py").write_text(
        "import os\nopen('pids', 'w').write(str(os.getpid()))\ndef f(x): return x"
    )
    calls = call_all(make(folder, oracle="own:f"), rows(2), parallel=1, client=client)
    assert next(calls).values == {"y": 0}
    eventually(lambda: pids(folder) and not living(folder))
    assert [outcome.values for outcome in calls] == [{"y": 1}]


def test_an_oracle_of_positions_on_dask(folder, client):
    (folder / "table.py").write_text("def f(rows): return rows[:, None] * [1, 10]")
    found = outcomes(make(folder, oracle="table:f", targets=("a", "b")), rows(4), client=client)
    assert [outcome.values for outcome in found] == [{"a": i, "b": 10 * i} for i in range(4)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(sped, x): ...", "Did you mean 'speed'"),
        ("def f(): ...", "no parameter"),
        ("def ff(x): ...", "Did you mean 'ff'"),
        ("import absent_library", "line 1, with ModuleNotFoundError"),
        ("import os; os._exit(4)", "status 4"),
    ],
)
def test_bad_oracles_are_refused(folder, source, message):
    (folder / "model.py").write_text(source)
    with pytest.raises(InputError, match=message):
        make(folder, oracle="model:f").check(["x", "speed"])


def test_an_import_that_hangs_obeys_the_timeout(folder, monkeypatch):
    monkeypatch.setattr(attempts, "LEAST_IMPORT_SECONDS", 0)
    (folder / "model.py").write_text("import time; time.sleep(120)")
    with pytest.raises(InputError, match=r"importing it timed out after 0\.2 s"):
        make(folder, oracle="model:f", timeout=0.2).check(["x"])


def test_load_function(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder / "my-features.py").write_text("def double(x): return 2 * x")
    assert load_function("my-features.py:double", str(folder))(4) == 8
    bad = {"double": "module:function", "absent.py:f": "no file", "absent:f": "no module"}
    for reference, message in {**bad, "math:pi": "Name a function"}.items():
        with pytest.raises(InputError, match=message):
            load_function(reference, str(folder))
