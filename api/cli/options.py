"""The settings as command-line options, declared once for the commands that share them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer


class _Option(NamedTuple):
    kind: Any
    metavar: str
    help: str


StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

_NAMES = list[str]

POOL = {
    "pool": _Option(
        str, "FILE", "The unlabeled rows: CSV, Excel, Parquet, .npy, Zarr or a folder."
    ),
    "inputs": _Option(str, "FILE", "A TOML file of distributions to generate the pool from."),
    "size": _Option(int, "N", "Rows to generate; suggested from K and ε if not given."),
    "id": _Option(str, "NAME", "The column that names the rows; else their position from 0."),
    "cost": _Option(str, "NAME", "A column with each label's cost; the budget is then in cost."),
}
COLUMNS = {
    "target": _Option(_NAMES, "NAME", "What to predict. Repeat it for several."),
    "features": _Option(_NAMES, "NAMES", "Use only these columns as inputs."),
    "ignore": _Option(_NAMES, "NAMES", "Columns that are not inputs."),
    "categorical": _Option(_NAMES, "NAMES", "Columns to read as categories."),
    "numeric": _Option(_NAMES, "NAMES", "Columns to read as numbers."),
}
TARGETS = {
    "bounds": _Option(_NAMES, "'NAME=LOW..HIGH'", "What a target can be. An end may be left out."),
    "log": _Option(_NAMES, "NAME", "Model a positive target by its logarithm."),
    "classes": _Option(_NAMES, "A,B,C", "The target is one of these. NAME=A,B,C names the target."),
    "curve": _Option(_NAMES, "NAME", "The target is a curve, such as a time series or a spectrum."),
}
GOAL = {
    "maximize": _Option(_NAMES, "NAME", "Find the rows where this target is highest."),
    "minimize": _Option(_NAMES, "NAME", "Find the rows where it is lowest. Repeat for a front."),
    "require": _Option(_NAMES, "'NAME <= X'", "A condition that the best rows must meet."),
    "find": _Option(_NAMES, "'NAME > X'", "Learn which rows meet this condition."),
}
BUDGET = {
    "budget": _Option(float, "N", "Labels to buy in all. A larger number tops a study up."),
    "epsilon": _Option(float, "E", "In place of a budget: the excess error to guarantee."),
    "target_error": _Option(float, "RMSE", "Stop early once the error is surely below this."),
    "allowance": _Option(float, "N", "Accept rows appended to the pool, and buy N labels there."),
}
LABELS = {
    "labels": _Option(str, "FILE", "A table to look the chosen rows' labels up in."),
    "oracle": _Option(str, "MODULE:FUNCTION", "A Python function that labels a row."),
    "command": _Option(str, "'PROG {col}'", "A program run per row; its last line is the label."),
    "known": _Option(str, "FILE", "Labels that you already have. They cost none of the budget."),
    "parallel": _Option(int, "N", "Calls at a time: 1, or one for each Dask worker thread."),
    "timeout": _Option(float, "SECONDS", "End a call that takes longer."),
    "retries": _Option(int, "N", "Further tries before a failed row is replaced; 1 by default."),
}
SIMULATOR = {
    "template": _Option(_NAMES, "FILE", "An input deck, filled in for each row in its own folder."),
    "read": _Option(_NAMES, "'NAME=FILE:REGEX'", "Take a target from a file in that folder."),
    "submit": _Option(str, "slurm", "Send the commands to a queue; a later run collects them."),
    "submit_options": _Option(_NAMES, "'--time=30 ...'", "Options for sbatch, for each row's job."),
}
PEOPLE = {
    "show": _Option(_NAMES, "NAMES", "The columns that people see, on the sheet and the page."),
    "sheet_format": _Option(str, "FORMAT", "Write the sheet as csv (the default) or xlsx."),
    "detection_limit": _Option(_NAMES, "'NAME=X'", "A label of n.d. means below this value."),
}
METHOD = {
    "family": _Option(str, "NAME", "auto (the default), linear, polynomial, network or kernel."),
    "degree": _Option(int, "N", "The polynomial's total degree; by default, what the budget fits."),
    "basis": _Option(str, "MODULE:FUNCTION", "Your own feature function, as the family."),
    "sampler": _Option(str, "NAME", "auto, bss (certified), pivotal, leverage or uniform."),
    "rounds": _Option(int, "N", "Batches of labels; 1 sends everything out at once."),
    "batch": _Option(int, "N", "In place of --rounds: the labels in each round, such as a plate."),
    "activation": _Option(str, "NAME", "swish (the default), relu, sigmoid, tanh or polynomial."),
    "width": _Option(int, "N", "The network's hidden units; by default, as many as it needs."),
    "strict": _Option(bool, "", "Recover the paper's form: fixed output weights and no biases."),
    "seed": _Option(int, "N", "The same seed gives the same rows and model; 0 by default."),
}
READING = {
    "decimal": _Option(str, "MARK", "The decimal mark: . or ,"),
    "separator": _Option(str, "CHAR", "The character between cells."),
    "header": _Option(bool, "", "Whether the first row names the columns."),
    "sheet": _Option(str, "NAME", "The workbook's sheet."),
    "date_order": _Option(str, "ORDER", "dmy or mdy, for dates like 01/02/2024."),
    "encoding": _Option(str, "NAME", "The text encoding, such as cp1250."),
    "missing": _Option(_NAMES, "WORD", "One more word or number that means no value."),
}
COMPUTE = {
    "workers": _Option(int, "N", "Use N local Dask worker processes; 0 is threads, the default."),
    "scheduler": _Option(str, "ADDRESS", "Use a running Dask cluster."),
}
STORAGE = {
    "store": _Option(str, "URL", "Keep the pool and its scores there, such as s3://bucket/path."),
}
CONFIG = {
    "config": _Option(Path, "FILE", "A TOML file with any of these options; flags override it."),
}

_PANELS = {
    "Pool": POOL | COLUMNS | TARGETS,
    "Goal (by default, a low error over the whole pool)": GOAL,
    "Budget": BUDGET,
    "Labels (with no source, people fill in a sheet)": LABELS | PEOPLE,
    "Simulators": SIMULATOR,
    "Method": METHOD,
    "Reading files (detected unless given)": READING,
    "Compute": COMPUTE | STORAGE,
}
ALL = {name: option for panel in _PANELS.values() for name, option in panel.items()} | CONFIG


def with_options(options: dict[str, _Option]) -> Callable[[Any], Any]:
    """Give a command's **options to Typer as parameters that default to None."""

    def declare(command: Any) -> Any:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_parameter(name, option) for name, option in options.items()]
        command.__signature__ = signature.replace(parameters=[*own, *added])
        command.__annotations__ |= {each.name: each.annotation for each in added}
        return command

    return declare


def _parameter(name: str, option: _Option) -> inspect.Parameter:
    flag = name.replace("_", "-")
    declared = typer.Option(
        f"--{flag}/--no-{flag}" if option.kind is bool else f"--{flag}",
        metavar=option.metavar or None,
        help=option.help,
        show_default=False,
        rich_help_panel=next((title for title in _PANELS if name in _PANELS[title]), None),
    )
    annotation = Annotated[option.kind | None, declared]  # type: ignore[name-defined]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def gathered(flags: dict[str, Any], *, study: Path | None = None) -> dict[str, Any]:
    """The options that were given, from the TOML file and then the flags, with absolute paths."""
    from labelwise.storage.study.options import anchored, overlaid, read_options

    given = {name: value for name, value in flags.items() if value is not None and value != []}
    config = given.pop("config", None)
    options = overlaid(read_options(config) if config else {}, anchored(given, Path.cwd()))
    listed = [name for name in (*COLUMNS, "log", "maximize", "minimize") if name in given]
    if any("," in value for name in listed for value in given[name]):
        columns = _columns(options, study)
        for name in listed:
            options[name] = [part for value in given[name] for part in _split(value, columns)]
    return options | {name: "" for name, value in given.items() if value == [""]}


def _split(value: str, columns: set[str]) -> list[str]:
    """a,b is two names, unless a column is called just that."""
    if " ".join(value.split()).casefold() in columns or "," not in value:
        return [value]
    return [part.strip() for part in value.split(",") if part.strip()]


def _columns(options: dict[str, Any], study: Path | None) -> set[str]:
    from labelwise.storage.pool.array_source import open_rows
    from labelwise.storage.study.folder import Study
    from labelwise.storage.study.options import updated
    from labelwise.tasks.runtime.job import read_options

    before = Study(study).manifest().settings if study and Study(study).exists() else None
    # A goal may name targets whose list is not yet split.
    reading = {name: options[name] for name in options.keys() & {*READING, *POOL, "labels"}}
    settings = updated(before, reading)
    names = list(before.target) if before else []
    for location in filter(None, (settings.pool, settings.labels)):
        if "://" in location or Path(location).exists():
            names += open_rows(location, read_options(settings)).table.columns
    return {" ".join(name.split()).casefold() for name in names}
