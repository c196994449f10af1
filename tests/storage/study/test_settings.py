"""Goals, bounds and names, as they are given and as they change over a study's life."""

import numpy as np
import pandas as pd
import pytest

from labelwise import InputError
from labelwise.storage.study.options import updated


def test_names_may_come_in_any_collection():
    settings = updated(
        None, {"features": pd.Index(["a", "b"]), "ignore": np.array([3]), "missing": -9}
    )
    assert (settings.features, settings.ignore, settings.missing) == (("a", "b"), ("3",), ("-9",))


@pytest.mark.parametrize(
    ("bounds", "ends"),
    [
        ("y=0..100", (0, 100)),
        (" y = -1.5 .. 2e3", (-1.5, 2000)),
        ("0..", (0, np.inf)),
        (["y=..1"], (-np.inf, 1)),
        ((0, None), (0, np.inf)),
        ({"y": (0.5, 1)}, (0.5, 1)),
    ],
)
def test_bounds_are_read(bounds, ends):
    scale = updated(None, {"target": "y", "bounds": bounds}).scale_of("y")
    assert (scale.low, scale.high, scale.log) == (*ends, False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": "y=1..0"}, "Cannot use --bounds"),
        ({"bounds": "y=0-100"}, "Cannot use --bounds"),
        ({"bounds": "z=0..1"}, "names no target"),
        ({"bounds": ["y=0..1", "y=0..2"]}, "given twice"),
        ({"log": "Y"}, "Did you mean 'y'"),
        ({"log": "y", "bounds": "..0"}, "needs a positive"),
        ({"find": "y = 3"}, "Cannot read the condition"),
        ({"maximize": "z"}, "names no target"),
        ({"maximize": "y", "find": "y > 1"}, "one of the two questions"),
        ({"maximize": "y", "epsilon": 0.1}, "another goal"),
        ({"maximize": "y", "sampler": "bss"}, "another goal"),
        ({"batch": 8, "rounds": 2}, "exclude each other"),
        ({"target": None, "maximize": "a", "require": "b < 1", "command": "sim"}, "in any order"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        updated(None, {"target": "y", **options})


def test_a_goal_names_its_targets_and_replaces_the_one_before():
    best = updated(None, {"maximize": "a", "require": "b < 1"})
    assert best.target == ("a", "b")
    other = updated(best, {"minimize": "a"})
    assert (other.maximize, other.minimize, other.require) == ((), ("a",), ("b < 1",))
    limit = updated(other, {"find": "b > 2"})
    assert (limit.minimize, limit.require, limit.target) == ((), (), ("a", "b"))
    assert not updated(best, {"maximize": ""}).has_goal
    certified = updated(None, {"target": "a", "sampler": "bss", "budget": 9, "target_error": 1})
    assert updated(certified, {"maximize": "a"}).sampler == "auto"
