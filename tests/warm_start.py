"""The real program, forked from a process that has done its imports, which take seconds."""

import functools
import multiprocessing.forkserver
import os
import sys
from unittest.mock import patch

IMPORTED = ["labelwise.cli", "labelwise._functions", "labelwise.flows.study", "pandas"]
IMPORTED += ["prefect.flow_engine", "labelwise.flows.launch", "openpyxl", "chardet"]
IMPORTED += ["labelwise.tasks.report.page", "labelwise.tasks.report.plots", "sklearn.ensemble"]


@functools.cache
def _context():
    from labelwise.flows.hosting.environment import configure_prefect

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(IMPORTED)
    with patch.dict(os.environ):  # Prefect reads its settings as it is imported
        configure_prefect()
        multiprocessing.forkserver.ensure_running()
    return context


def _main(arguments, cwd, environment, streams):
    from labelwise.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["labelwise", *arguments]
    main()


def start(*arguments, cwd=".", streams=(os.devnull, os.devnull)):
    """`streams` are the files for its standard output and error. It ends with the tests."""
    given = list(map(str, arguments)), os.path.realpath(cwd), dict(os.environ), streams
    process = _context().Process(target=_main, args=given, daemon=True)
    process.start()
    return process
