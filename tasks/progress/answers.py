"""A study's answer in plain words."""

from math import floor, inf, log10

from labelwise.storage.study.answer import Answer, BestRows, Estimate, Limit, RankedRow
from labelwise.storage.study.ledger import Cell

_MOST_INPUTS_IN_A_SENTENCE = 8
_MOST_INPUTS_IN_A_TABLE = 16


def describe_answer(answer: Answer) -> list[str]:
    """A few sentences, a line for each thought."""
    if answer.best is not None:
        return [describe_winner(answer.best), describe_prospects(answer.best)]
    return [describe_limit(limit, answer.pool_rows) for limit in answer.limits]


def describe_winner(best: BestRows) -> str:
    first, conditions = best.measured[0], " and ".join(best.requirements)
    if not best.requirements_met:
        lack = f"meets {conditions}" if conditions else "has every objective measured"
        return f"No row measured so far {lack}. The nearest is {_describe_row(first)}."
    among = f" with {conditions}" if conditions else ""
    if len(best.objectives) == 1:
        return f"The best row measured{among} is {_describe_row(first)}.{_describe_luck(best)}"
    spans = []
    for name in best.objectives:
        values = [row.measured[name] for row in best.measured]
        spans.append(f"{name} runs from {number(min(values))} to {number(max(values))}")
    rows = _rows(len(best.measured))
    return f"The Pareto front{among} has {rows}, along which {' and '.join(spans)}."


def describe_prospects(best: BestRows) -> str:
    if (prospects := best.prospects) is None:
        return "Every row of the pool has been tried."
    aim = "a better row" if len(best.objectives) == 1 else "a row that improves the front"
    if not best.requirements_met:
        aim = "such a row"
    gain = ""
    if prospects.likely_gain is not None and prospects.chance_in_next_labels >= 0.01:
        gain = f", which would typically gain {prospects.likely_gain:.2g}"
    labels = f"{prospects.next_labels:,} more label{'s' * (prospects.next_labels > 1)}"
    return (
        f"The chance that the pool holds {aim} is {chance(prospects.chance_in_pool)}. The chance "
        f"to find one with {labels} is {chance(prospects.chance_in_next_labels)}{gain}."
    )


def describe_limit(limit: Limit, pool_rows: int) -> str:
    share = limit.share
    rows, low, high = (round(each * pool_rows) for each in (share.value, share.low, share.high))
    doubtful, misplaced = round(limit.in_doubt * pool_rows), round(limit.misplaced * pool_rows)
    ends = f"{percent(share.low)} to {percent(share.high)}"
    if percent(share.low) == percent(share.high):
        ends = f"{low:,} to {high:,} rows"
    spread = f" (90% interval {ends})" if low < high else ""
    doubt = f"For {_rows(doubtful)} the chance lies between 5% and 95%" if doubtful else ""
    errors = f"about {_rows(misplaced)} in all may be misjudged" if misplaced else ""
    unseen = " No measured row meets it yet, so a small region that does could have been missed."
    return (
        f"{limit.condition} holds for about {percent(share.value)} of the pool, or {_rows(rows)}"
        f"{spread}. {doubt or 'No single row is in doubt'}{errors and ', and '}{errors}."
        f"{'' if limit.measured_meeting else unseen}"
    )


def row_cells(best: BestRows, row: RankedRow) -> list[tuple[str, str]]:
    """A row of a table, as (heading, text). The inputs of a wide pool are left out."""
    cells = [("row", cell(row.row_id) + " (asked for)" * row.pending)]
    for name, estimate in row.estimates.items():
        if row.chance_better is None:
            cells.append((name, number(row.measured[name]) if name in row.measured else ""))
        cells.append((f"{name} estimated", interval(estimate)))
    if row.chance_to_meet is not None:
        cells.append(("chance to meet requirements", chance(row.chance_to_meet)))
    if row.chance_better is not None and best.requirements_met:
        cells.append(("chance to be better", chance(row.chance_better)))
    if len(row.inputs) <= _MOST_INPUTS_IN_A_TABLE:
        cells += [(name, cell(value)) for name, value in row.inputs.items()]
    return cells


def number(value: float) -> str:
    """Five digits, since the best rows often differ only in the later ones."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def cell(value: Cell) -> str:
    """Text from the user's file cannot start a new line or steer the terminal."""
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() else " " for letter in value)
    return "" if value is None else f"{value:.8g}"


def interval(estimate: Estimate) -> str:
    """Rounded to two digits of the interval's width."""
    values, width = (estimate.value, estimate.low, estimate.high), estimate.high - estimate.low
    places = 1 - floor(log10(width)) if 0 < width < inf else 300
    return "{} ({} to {})".format(*(number(round(each, places) + 0.0) for each in values))


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-6 or share == 0 else "under 0.0001%"


def chance(value: float) -> str:
    return "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _describe_luck(best: BestRows) -> str:
    ((name, aim),) = best.objectives.items()
    record = (max if aim == "maximize" else min)(best.measured, key=lambda row: row.measured[name])
    if record is best.measured[0]:
        return ""
    return (
        f" Row {cell(record.row_id)} measured {number(record.measured[name])}, but the rows near "
        "it suggest that this was partly noise."
    )


def _describe_row(row: RankedRow) -> str:
    values = " and ".join(f"{name} {number(value)}" for name, value in row.measured.items())
    inputs = ", ".join(f"{name} = {cell(value) or 'blank'}" for name, value in row.inputs.items())
    where = f", at {inputs}" if len(row.inputs) <= _MOST_INPUTS_IN_A_SENTENCE else ""
    return f"row {cell(row.row_id)}, with {values}{where}"
