"""Tables as people save them: one way in for pools, labels and sheets, and one way out."""

from labelwise.storage.tables.inference import infer_schema
from labelwise.storage.tables.opening import frame_table, open_table
from labelwise.storage.tables.schema import Column, Schema, to_raw
from labelwise.storage.tables.sheet import Sheet, SheetEntry, read_sheet, write_sheet
from labelwise.storage.tables.table import Batch, Table
from labelwise.storage.tables.values.options import ReadOptions
from labelwise.storage.tables.values.packing import Packing
from labelwise.storage.tables.writer import TableWriter

__all__ = [
    "Batch",
    "Column",
    "Packing",
    "ReadOptions",
    "Schema",
    "Sheet",
    "SheetEntry",
    "Table",
    "TableWriter",
    "frame_table",
    "infer_schema",
    "open_table",
    "read_sheet",
    "to_raw",
    "write_sheet",
]
