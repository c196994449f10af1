"""What a study knows of its pool. Light enough for `status` to read."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from labelwise.storage.records import DamagedError, key_of, read_record, write_record


class SourceFile(BaseModel):
    name: str
    size: int
    modified: int
    digest: str = ""


class Feature(BaseModel):
    name: str
    kind: Literal["number", "category", "date"]
    missing: int


class Growth(BaseModel):
    """Rows appended to the source, and how they score under the basis of the rows before."""

    start: int
    stop: int
    mean_leverage_ratio: float
    share_above_99th_percentile: float
    new_categories: int
    drifted: bool

    @property
    def statement(self) -> str:
        verdict = "have drifted from the rest" if self.drifted else "show no drift"
        unseen = f", and they bring {self.new_categories} new categories" * bool(
            self.new_categories
        )
        return (
            f"The pool grew by {self.stop - self.start:,} rows, which {verdict}: their mean "
            f"leverage is {self.mean_leverage_ratio:.2g} times the usual, "
            f"{self.share_above_99th_percentile:.0%} lie above the old 99th percentile{unseen}."
        )


class PoolRecord(BaseModel):
    origin: Literal["table", "zarr", "generated", "memory"]
    rows: int
    # A tables.Schema: the features, then the cost column if there is one.
    table_schema: dict[str, Any]
    has_cost: bool = False
    # The source's columns other than the targets, and those whose text is kept.
    columns: list[str]
    text_columns: list[str] = []
    # How values reach a simulator. Format 1 has none.
    cell_types: dict[str, Literal["bool", "int", "float", "text"]] = {}
    id_column: str | None = None
    id_checksum: int = 0
    decimal: Literal[".", ","] = "."
    # For a Zarr pool that is read where it lies: which of its columns are used.
    zarr_columns: list[int] | None = None
    # How many rows have a value in the source's own target columns.
    rows_with_target: int = 0
    # The seed of a generated pool, which later changes of --seed leave alone.
    seed: int = 0
    files: list[SourceFile] = []
    notices: list[str] = []

    recipe: str = ""
    generation: int = 0
    checksums: list[int] = []
    # Names the columns' kinds and levels. Format 1 has none, until they change.
    kinds_key: str = ""
    features: list[Feature] = []
    # The features that the encoding has no use for, and why.
    unused: dict[str, str] = {}
    growth: list[Growth] = []

    @property
    def key(self) -> str:
        names = [feature.name for feature in self.features]
        return key_of(self.checksums, self.has_cost, names, *filter(None, [self.kinds_key]))

    @property
    def remarks(self) -> list[str]:
        unused = [f"Column {name!r} is not used: {why}." for name, why in self.unused.items()]
        return [*self.notices, *unused]


def read_pool_record(study_path: Path) -> PoolRecord | None:
    try:
        return read_record(study_path / "pool.json", PoolRecord)
    except DamagedError:
        return None


def write_pool_record(study_path: Path, record: PoolRecord) -> None:
    write_record(study_path / "pool.json", record)
