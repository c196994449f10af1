"""The command line. Each command imports what it needs, so that --help and status are quick."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from labelwise.cli import options as _options
from labelwise.cli.options import gathered, with_options
from labelwise.numerics.errors import InputError, LabelwiseError, explaining_disk_errors

app = typer.Typer(
    help="Pick the few rows worth labelling, collect their labels, and fit a regression.",
    epilog="New here? Try `labelwise demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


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


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="STUDY", help="The folder to make.")] = Path(
        "demo-study"
    ),
) -> None:
    """Build a surrogate of the borehole model, and compare it with one from random labels."""
    from labelwise.cli.demo import run_demo

    run_demo(out)


@app.command()
@with_options(_options.ALL)
def plan(as_json: AsJson = False, **options: Any) -> None:
    """Say what a run would read, need and cost. It buys nothing."""
    from labelwise.tasks.plan.rehearsal import describe_plan, make_plan

    planned = make_plan(gathered(options))
    print(planned.model_dump_json(indent=1) if as_json else describe_plan(planned))


@app.command()
@with_options(_options.ALL)
def run(study: StudyPath, **options: Any) -> None:
    """Start a study, go on from its last finished stage, or top it up."""
    from labelwise.flows.launch import launch
    from labelwise.tasks.progress.status import describe

    print(describe(launch(study, gathered(options, study=study))))


@app.command()
@with_options(_options.READING)
def label(
    study: StudyPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sheet with row_id and labels.")],
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace labels on record, keeping their history.")
    ] = False,
    **options: Any,
) -> None:
    """Take in a filled or partly filled sheet."""
    from labelwise.cli.commands import take_sheet

    take_sheet(study, file, gathered(options), correct=correct)


@app.command()
def status(study: StudyPath, as_json: AsJson = False) -> None:
    """Say where a study stands and what to do next."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.progress.status import describe, status_of

    found = status_of(Study(study))
    print(json.dumps(found.model_dump(mode="json"), indent=1) if as_json else describe(found))


@app.command()
@with_options(_options.READING | _options.COMPUTE)
def predict(
    study: StudyPath,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The .csv, .tsv, .parquet or .xlsx to write.")
    ],
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="The rows; by default, the study's pool.")
    ] = None,
    network: Annotated[
        bool, typer.Option("--network", help="Predict with the recovered network, as exported.")
    ] = False,
    **options: Any,
) -> None:
    """Add NAME_pred, NAME_low, NAME_high (a 90% interval) and extrapolated to a table."""
    from labelwise.cli.commands import write_predictions

    write_predictions(study, file, out, gathered(options), network=network)


@app.command()
def report(study: StudyPath) -> None:
    """Write STUDY/report.html, one file that works offline."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.report.page import write_report

    print(write_report(Study(study)))


@app.command()
def export(
    study: StudyPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npz or .onnx to write.")],
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which target, if there are several.")
    ] = None,
) -> None:
    """Write the recovered network, to use without labelwise."""
    from labelwise.storage.study.folder import Study
    from labelwise.tasks.export.network import export_network

    print(export_network(Study(study), out, target=target))


@app.command()
@with_options(
    _options.COLUMNS
    | {"id": _options.POOL["id"], "budget": _options.BUDGET["budget"]}
    | {name: _options.METHOD[name] for name in ("family", "degree", "sampler", "rounds", "seed")}
    | _options.READING
    | _options.CONFIG
)
def backtest(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A fully labelled table.")],
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Repeats to average over.")] = 3,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The plot to write.")] = Path(
        "backtest.png"
    ),
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find out whether chosen labels would have beaten random ones on your data."""
    from labelwise.tasks.backtest.trials import run_backtest

    run_backtest(gathered(options | {"pool": file}), seeds=seeds, plot=out, as_json=as_json)


@app.command()
def serve(
    studies: Annotated[list[Path], typer.Argument(metavar="STUDY...", help="Started studies.")],
    every: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Run each study this often.")
    ] = None,
    cron: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Run each study on this cron schedule.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="P", help="The dashboard's port; 4200 by default.")
    ] = None,
) -> None:
    """Start the dashboard, and run studies on a schedule until Ctrl-C."""
    from labelwise.flows.serving.schedule import serve_studies

    serve_studies(studies, every=every, cron=cron, port=port)


def _exit_on_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and in importlib's it keeps the import lock.

    Other threads would then hang. A study survives any kill, so end here.
    """
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        os._exit(130)
    sys.__unraisablehook__(unraisable)


def main() -> None:
    """Exit with 2 for bad input and 1 for any other foreseen failure, with no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
