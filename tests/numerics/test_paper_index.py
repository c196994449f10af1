"""The table in docs/method.md, which leads from the paper to the code."""

import re
from importlib import import_module

from support import ROOT


def test_every_function_and_test_in_the_table_exists():
    page = (ROOT / "docs" / "method.md").read_text(encoding="utf-8")
    rows = re.search(r"\| In the paper .*\n.*\n((?:\|.*\n)+)", page)[1].splitlines()
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    for row in rows:
        path, function, test = re.search(r"`([\w/]+)\.py: (\w+)` \| `(\w+)` \|$", row).groups()
        assert hasattr(import_module(f"labelwise.numerics.{path.replace('/', '.')}"), function), row
        assert f"def {test}(" in tests, row
