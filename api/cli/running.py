"""The commands that run studies, or rehearse them."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import typer

from labelwise.cli.options import (
    ALL,
    BUDGET,
    COLUMNS,
    CONFIG,
    GOAL,
    METHOD,
    POOL,
    READING,
    TARGETS,
    AsJson,
    StudyPath,
    gathered,
    with_options,
)


def demo(
    out: Annotated[Path, typer.Option(metavar="STUDY", help="The folder to make.")] = Path(
        "demo-study"
    ),
) -> None:
    """Build a surrogate of the borehole model, and compare it with one from random labels."""
    from labelwise.cli.borehole_demo import run_demo

    run_demo(out)


@with_options(ALL)
def plan(as_json: AsJson = False, **options: Any) -> None:
    """Say what a run would read, need and cost. It buys nothing."""
    from labelwise.tasks.plan.rehearsal import describe_plan, make_plan

    planned = make_plan(gathered(options))
    print(planned.model_dump_json(indent=1) if as_json else describe_plan(planned))


@with_options(ALL)
def run(study: StudyPath, **options: Any) -> None:
    """Start a study, go on from its last finished stage, or top it up."""
    from labelwise.flows.launch import launch
    from labelwise.tasks.progress.status import describe

    # The status may come twice: once the work is done, and once Prefect has recorded it.
    say_once = cache(partial(print, flush=True))
    last = launch(study, gathered(options, study=study), lambda early: say_once(describe(early)))
    say_once(describe(last))


@with_options(
    COLUMNS
    | TARGETS
    | GOAL
    | {"id": POOL["id"], "budget": BUDGET["budget"]}
    | {name: METHOD[name] for name in ("family", "degree", "sampler", "rounds", "batch", "seed")}
    | READING
    | CONFIG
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
