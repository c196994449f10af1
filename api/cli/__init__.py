"""The command line. Each command imports what it needs, so that --help and status are quick."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from labelwise.cli import analyze, labelling, opening, results, running
from labelwise.flows.hosting.delivery import prompt_exit
from labelwise.numerics.errors import InputError, LabelwiseError, explaining_disk_errors

app = typer.Typer(
    help="Pick the few rows worth labelling, collect their labels, and fit a regression.",
    epilog="New here? Try `labelwise demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"labelwise {version('labelwise')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


for command in (
    running.demo,
    running.plan,
    running.run,
    labelling.label,
    opening.open_page,
    results.status,
    results.best,
    analyze.analyze,
    results.predict,
    results.report,
    results.export,
    running.backtest,
    running.serve,
):
    app.command("open" if command is opening.open_page else None)(command)


def _exit_on_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and in importlib's it keeps the import lock.

    Other threads would then hang. A study survives any kill, so end here.
    """
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        os._exit(130)
    sys.__unraisablehook__(unraisable)


@prompt_exit()
def main() -> None:
    """Exit with 2 for bad input and 1 for any other foreseen failure, with no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Python would spend a second searching our libraries for garbage, as they load and at exit.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _exit_on_lost_interrupt
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with explaining_disk_errors():
            app(prog_name="labelwise")
    except LabelwiseError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
