"""Warnings about the rows that got no label."""

import re
from collections import Counter

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.storage.pool.stored import Pool
from labelwise.storage.tables import Column
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.compute import Compute

_FEWEST_FAILURES = 3
_SIGNIFICANCE = 0.02
_NUMBER = re.compile(r"[-+]?\d[\d.]*(e[-+]?\d+)?", re.IGNORECASE)
_COMPLAINT = re.compile(r"error|fail|fatal|abort|diverge|converge", re.IGNORECASE)
_LONGEST_QUOTE = 200


def failure_warnings(compute: Compute, pool: Pool, progress: Progress) -> list[str]:
    if not progress.failed:
        return []
    failed = sorted(progress.failed)
    cause, count = commonest_cause([progress.labels.failed[row].error or "" for row in failed])
    fate = "so many that no more were tried" if progress.gave_up else "and others took their place"
    warnings = [
        f"{len(failed):,} rows got no label, {fate}. Most often ({count:,} of them), {cause}. "
        "ledger.jsonl keeps each error."
    ]
    if len(failed) >= _FEWEST_FAILURES and progress.bought:
        raw = compute.gather(pool.array, np.array([*failed, *sorted(progress.bought)]))
        if place := _where_they_cluster(
            pool.schema.columns, raw[: len(failed)], raw[len(failed) :]
        ):
            warnings.append(
                f"The failures cluster where {place}. The model has few labels there, and its "
                "error estimate does not cover that region."
            )
    return warnings


def commonest_cause(errors: list[str]) -> tuple[str, int]:
    """One example of it, and its count. Causes that differ only in their numbers are the same."""
    return causes_by_count(errors)[0]


def causes_by_count(errors: list[str]) -> list[tuple[str, int]]:
    causes = [_cause(error) for error in errors]
    kinds = [_NUMBER.sub("0", cause) for cause in causes]
    examples = dict(zip(kinds[::-1], causes[::-1], strict=True))
    return [(examples[kind], count) for kind, count in Counter(kinds).most_common()]


def _cause(error: str) -> str:
    """An exit status says little, so it comes with the program's own last complaint."""
    headline, *output = [line.strip() for line in error.splitlines() if line.strip()] or [""]
    if not output or headline.startswith("the oracle raised"):
        return headline.rstrip(".")
    complaint = next(filter(_COMPLAINT.search, reversed(output)), output[-1])
    return f'{headline.rstrip(".")}, after printing "{complaint[:_LONGEST_QUOTE]}"'


def _where_they_cluster(columns: list[Column], failed: Floats, labelled: Floats) -> str | None:
    """The input on which failed and labelled rows differ most, if chance cannot explain it."""
    from scipy.stats import hypergeom, ks_2samp

    tests: list[tuple[float, str]] = []
    for column, bad, good in zip(columns, failed.T, labelled.T, strict=False):
        groups = {"missing": (np.isnan(bad), np.isnan(good))} if np.isnan(bad).any() else {}
        for code in np.unique(bad[bad >= 0]).astype(int) if column.levels else ():
            groups[repr(column.levels[code])] = (bad == code, good == code)
        for name, (among_bad, among_good) in groups.items():
            members = among_bad.sum() + among_good.sum()
            chance = hypergeom.sf(among_bad.sum() - 1, len(bad) + len(good), members, len(bad))
            tests.append((float(chance), f"{column.name} is {name}"))
        bad, good = bad[~np.isnan(bad)], good[~np.isnan(good)]
        if not column.levels and len(bad) and len(good):
            ends = np.quantile(bad, [0.05, 0.95], method="nearest")
            low, high = (
                str(np.datetime64(int(end), "D")) if column.kind == "date" else f"{end:.4g}"
                for end in ends
            )
            chance = ks_2samp(bad, good, method="asymp").pvalue
            tests.append((float(chance), f"{column.name} is between {low} and {high}"))
    chance, place = min(tests, default=(1.0, ""))
    return place if chance * len(tests) < _SIGNIFICANCE else None
