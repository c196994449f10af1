"""No name, argument or flag of a release is ever taken away. Add to the record; never cut it."""

import json
from pathlib import Path

from public_surface import surface


def test_everything_released_is_still_there():
    released = json.loads(Path(__file__).with_name("public_surface.json").read_text())
    today = surface()
    assert released.keys() <= today.keys()
    lost = {name: set(parts) - set(today[name]) for name, parts in released.items()}
    assert {name: parts for name, parts in lost.items() if parts} == {}
