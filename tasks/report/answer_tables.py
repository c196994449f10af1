"""An answer's tables and its shortest form, which the report and the dashboard both show."""

from labelwise.storage.study.answer import BestRows, Limit, RankedRow
from labelwise.tasks.progress.answers import number, percent, row_cells
from labelwise.tasks.report.parts import Table


def best_in_short(best: BestRows) -> tuple[str, str]:
    """A figure, and the words that follow it."""
    name, *others = best.objectives
    if not best.requirements_met:
        return "No row", "meets the requirements yet"
    if others:
        return f"{len(best.measured):,}", f"row{'s' * (len(best.measured) > 1)} on the Pareto front"
    return number(best.measured[0].measured[name]), f"{name} at the best row measured"


def limit_in_short(limit: Limit) -> tuple[str, str]:
    return percent(limit.share.value), f"of the pool has {limit.condition}"


def best_tables(best: BestRows) -> dict[str, tuple[Table, str]]:
    """By title, each with its caption."""

    def table(rows: list[RankedRow]) -> Table:
        records = [row_cells(best, row) for row in rows]
        header = [name for name, _ in records[0]]
        return Table(header, [[text for _, text in record] for record in records], len(header))

    title = "The best rows measured" if len(best.objectives) == 1 else "The Pareto front"
    tables = {
        title if best.requirements_met else "The nearest rows measured": (
            table(best.measured),
            "The estimates are of each row's value free of noise, with 90% intervals. They allow "
            "for a measurement that was merely lucky.",
        )
    }
    if best.promising:
        tables["The most promising rows not yet measured"] = (
            table(best.promising),
            "The estimates are of what a measurement would give, with 90% intervals.",
        )
    return tables


def limit_table(limit: Limit, pool_rows: int) -> Table:
    shares = {
        "Meeting the condition": limit.share.value,
        "Low end of the 90% interval": limit.share.low,
        "High end of the 90% interval": limit.share.high,
        "In doubt (a chance of 5% to 95%)": limit.in_doubt,
        "Likely put on the wrong side": limit.misplaced,
        "Labelled": limit.measured / pool_rows,
        "Labelled, and meeting it": limit.measured_meeting / pool_rows,
    }
    rows = [[name, f"{share * pool_rows:,.0f}", percent(share)] for name, share in shares.items()]
    return Table(["Rows", "Count", "Share of the pool"], rows)
