"""How often the error statement holds, over whole studies. See docs/error.md."""

import argparse
import itertools
import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from calibration_studies import record
from problems import KINDS

from labelwise.numerics.analysis.assessment import assess
from labelwise.tasks.model.judging import meets

# The constants in numerics/analysis were fitted on the first group, and their margin was checked on
# repeats 0 to 2 of the second. The drawn problems differ between the groups, as their seeds do.
TABLES = {
    "calibration": "kin8nm diamonds protein power_plant california bike sgemm gas "
    "esol_descriptors borehole piston",
    "report": "airfoil concrete energy flights kin40k parkinsons skillcraft esol_fingerprints "
    "reviews wing_weight circuit",
}
FIRST_SEED = {"calibration": 0, "report": 100_000}
WIDE = ("gas", "esol", "reviews", "wide")
COLUMNS = {
    "holds": ("interval holds", "mean", ".0%"),
    "above": ("truth above it", "mean", ".0%"),
    "width": ("high / low", "median", ".2f"),
    "estimate": ("estimate / truth", "median", ".2f"),
    "baseline": ("baseline / truth", "median", ".2f"),
    "forecast": ("forecast held", "mean", ".0%"),
    "rows": ("rows in their interval", "mean", ".0%"),
}


def studies(options):
    """Each study is run to a number of labels, and then on to twice as many."""
    tables = options.tables or [*TABLES[options.group].split(), *KINDS]
    for repeat, labels, table in itertools.product(options.repeats, options.labels, tables):
        seed = FIRST_SEED[options.group] + 1000 * repeat + labels
        settings = "".join(f"-{name}={value}" for name, value in options.options.items())
        path = options.cache / f"{table}-{labels}-{seed}{settings}.pickle"
        if not path.exists():
            study = record(options.data, table, seed, [labels, 2 * labels], options.options)
            path.write_bytes(pickle.dumps(study))
            print(path.stem, file=sys.stderr, flush=True)
        yield table, labels, *pickle.loads(path.read_bytes())


def statements(table, labels, truth, fits):
    """A row for each final fit: what was stated, and what was true."""
    forecast, stopped_wrongly = None, False
    for arguments, keywords, tested, final in fits:
        stated, rmse = assess(*arguments, **keywords), np.sqrt(np.mean((tested - truth) ** 2))
        # The hardest target to turn down lies just under the true error.
        stopped_wrongly |= not final and meets([stated], rmse)
        if not final:
            continue
        row = {"labels": labels, "kind": kind_of(table), "stated": stated.rmse is not None}
        if stated.rmse is not None:
            low, high = stated.interval(None, tested)
            row |= {
                "holds": stated.rmse_low <= rmse <= stated.rmse_high,
                "above": rmse > stated.rmse_high,
                "width": stated.rmse_high / stated.rmse_low,
                "estimate": stated.rmse / rmse,
                "baseline": stated.spread / truth.std(),
                "rows": np.mean((low <= truth) & (truth <= high)),
            }
        row["forecast"] = forecast and forecast.low <= rmse <= forecast.high
        yield row | {"stopped wrongly": stopped_wrongly if fits[-1][2] is tested else None}
        forecast, labels = stated.forecast, 2 * labels


def kind_of(table):
    if table.startswith(WIDE):
        return "wide inputs"
    return "pure noise" if table == "noise" else "drawn" if table in KINDS else "tables"


def print_summary(runs):
    print("| studies | count |", " | ".join(heading for heading, _, _ in COLUMNS.values()), "|")
    print("|---" * (2 + len(COLUMNS)) + "|")
    by_labels = ((f"{labels} labels", part) for labels, part in runs.groupby("labels"))
    for name, part in [("all", runs), *by_labels, *runs.groupby("kind")]:
        cells = [
            format(values.astype(float).agg(average), style) if len(values) else ""
            for column, (_, average, style) in COLUMNS.items()
            for values in [part[column].dropna()]
        ]
        print(f"| {name} | {part.stated.sum()} |", " | ".join(cells), "|")
    stops = runs["stopped wrongly"].dropna()
    print(f"\nNo estimate was given for {(~runs.stated).sum()} of {len(runs)} fits.")
    print(f"Of {len(stops)} studies, {runs.forecast.count()} gave a forecast.")
    print(f"{stops.sum()} would have stopped for a target just under their true error.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(), help="folder of the Parquet tables")
    parser.add_argument("--cache", type=Path, required=True, help="folder of recorded studies")
    parser.add_argument("--group", choices=list(TABLES), default="report")
    parser.add_argument("--tables", nargs="+", help="in place of the group's")
    parser.add_argument("--labels", nargs="+", type=int, default=[32, 64, 128, 256])
    parser.add_argument("--repeats", nargs="+", type=int, default=[3, 4])
    parser.add_argument("--options", type=json.loads, default={}, help="for learn, as JSON")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    options.cache.mkdir(parents=True, exist_ok=True)
    rows = [row for study in studies(options) for row in statements(*study)]
    print_summary(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
