"""Columns that name or count the rows, from which a model can learn nothing about other rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.storage.tables.values.numerals import cast_plain

IDENTIFIER = "it looks like an identifier"
STORED_INDEX = "it is a data frame's stored index, an identifier of its rows"
ROW_COUNTER = "it counts the rows, like an identifier"

ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|identifier)|id[\W_].*|unnamed: \d+|rowid)|.*[a-z](Id|ID)"
)
INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_COUNTER_NAME = re.compile(
    r"(.*[\W_])?(no|nr|num|number|#|index|idx)\.?|i|key|row|rownames?|line|serial|record|obs"
    r"|observation|sample|run|case|instant|item|level_0|entry|trial|experiment|specimen|counter",
    re.IGNORECASE,
)
# A sweep or a time series goes 0, 1, 2 too. Its name is a symbol, has a unit, or is one of these.
_QUANTITY_NAME = re.compile(
    r"[^\W\d]_?\d*|.*[\[(].+[\])]|(.*[\W_])?(time|year|month|week|day|hour|minute|second|age|step"
    r"|cycle|epoch|temp|temperature|pressure|load|speed|dose|angle|depth|height|width|length|size"
    r"|distance|position|grid|level|frequency|voltage)s?([\W_].*)?",
    re.IGNORECASE,
)
_SMILES = r"^(Cl|Br|[BCNOPSFIbcnops]|\[[^\]]+\]|[-=#$:/\\().%\d])+$"
_FEWEST_COUNTED = 10


def unique_text(name: str, text: pa.Array, *, least: int = 8) -> str | None:
    """Why text repeats too seldom to be categories, if it does."""
    distinct, count = len(pc.unique(text)), len(text)
    if distinct >= least and distinct > 0.5 * count:
        if pc.mean(pc.count_substring(text, " ")).as_py() >= 3:
            return "it looks like free text, which has to be given as numbers, such as an embedding"
        if _is_smiles(text[:200]):
            return "it looks like SMILES, which have to be given as fingerprints or descriptors"
    if distinct >= (2 if ID_NAME.fullmatch(name) else least) and distinct > 0.9 * count:
        return IDENTIFIER
    if distinct > 100 and distinct > 0.5 * count:
        return "most of its values occur only once"
    return None


def _is_smiles(text: pa.Array) -> bool:
    def share(pattern: str) -> float:
        return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py())

    return share(_SMILES) > 0.9 and share(r"[Cc].*[Cc]") > 0.5


def is_zero_padded(text: pa.Array) -> bool:
    """Codes such as 00042, but not the months 01 to 12."""
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        return False
    padded = text.filter(pc.match_substring_regex(text, r"^0\d+$"))
    return len(padded) > 0 and bool(pc.max(pc.binary_length(padded)).as_py() > 2)


def counts_rows(text: pa.Array) -> bool:
    """Whether a column goes 0, 1, 2 or 1, 2, 3 from its first row to its last."""
    if len(text) < _FEWEST_COUNTED or text[0].as_py() not in ("0", "1", "0.0", "1.0"):
        return False
    values = cast_plain(text, ".")
    return values is not None and bool((np.diff(values) == 1).all())


def numbering(name: str, text: pa.Array, *, unnamed: bool, leading: bool) -> str | None:
    """Why a column of numbers is no quantity, if it is not. `leading` is the first of several."""
    surely = unnamed or ID_NAME.fullmatch(name) is not None
    values = cast_plain(text, ".") if surely or _COUNTER_NAME.fullmatch(name) else None
    if values is None:
        counter = leading and not _QUANTITY_NAME.fullmatch(name) and counts_rows(text)
        return ROW_COUNTER if counter else None
    if len(values) < 2 or not np.isfinite(values).all() or (values % 1).any():
        return None
    distinct = len(pc.unique(text))
    # The index of frames that were joined, or of Dask's partitions, starts again and again.
    if unnamed and leading and np.mean(np.diff(values) > 0) > 0.5 and distinct <= 0.9 * len(values):
        return STORED_INDEX
    if surely:
        return IDENTIFIER if distinct > 0.9 * len(values) else None
    return ROW_COUNTER if distinct == len(values) and np.ptp(values) < 1.1 * len(values) else None
