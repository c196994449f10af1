"""For a child process that runs the command line more than once."""

import contextlib
import io
import sys

from labelwise.cli import main


def run_main(arguments):
    """Its exit code, and what it wrote to stderr."""
    sys.argv[1:], code = arguments, 0
    with contextlib.redirect_stderr(errors := io.StringIO()):
        try:
            main()
        except SystemExit as leaving:
            code = leaving.code
    return code, errors.getvalue()
