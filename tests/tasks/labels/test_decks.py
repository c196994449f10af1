"""--template and --read."""

import numpy as np
import pandas as pd
import pytest
from support import run_study, save, stages_of

import labelwise
from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Curve, Number
from labelwise.storage.study.folder import Study
from labelwise.tasks.labels.calls.answers import CallFailed
from labelwise.tasks.labels.calls.decks import write_decks
from labelwise.tasks.labels.calls.fields import Fields
from labelwise.tasks.labels.calls.outputs import parse_reading
from labelwise.tasks.labels.sources import label_source

VALUES = {"R": 1234.5, "n": 7, "T (°C)": 20.0, "a:b": 1.5, "note": "{R} \\1 $x", "seed": 2**63 + 1}
FIELDS = Fields({name: str(value) for name, value in VALUES.items()}, VALUES, "12")


@pytest.mark.parametrize(
    ("deck", "filled"),
    [
        ("R1 a b {R}\r\n.param x={2*R} y={r}\r\n", "R1 a b 1234.5\r\n.param x={2*R} y={r}\r\n"),
        ("wall { n {n}; U ${R}; #{ x #} }} {", "wall { n 7; U ${R}; #{ x #} }} {"),
        ('{"a": {n}, "b": {{n}}} {n: 1} {}', '{"a": 7, "b": {7}} {n: 1} {}'),
        ("{R:.2e}|{R:9.1f}|{n:03d}|{n:<3}|{T (°C):d}", "1.23e+03|   1234.5|007|7  |20"),
        ("{a:b} {a:b:.2f} {row_id:04d} {seed:d}", "1.5 1.50 0012 9223372036854775809"),
        ("{note}", "{R} \\1 $x"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_only_the_names_of_columns_are_replaced(tmp_path, deck, filled, encoding):
    (tmp_path / "deck").write_bytes(f"* résumé\n{deck}".encode(encoding))
    (tmp_path / "row").mkdir()
    write_decks([tmp_path / "deck"], FIELDS, tmp_path / "row")
    assert (tmp_path / "row/deck").read_bytes() == f"* résumé\n{filled}".encode(encoding)


@pytest.mark.parametrize(
    ("text", "kind", "label"),
    [
        (r"y=out:^f\s*=\s*(\S+)$", Number(), -150),
        (r"y=out:step (\d): (\S+)", Number(), 2),
        (r"y=out:step \d: (\S+)", Curve(), [0.5, 0.25]),
        (r"y=out:(?<=: )0\.\d+", Number(), 0.25),
        ("y=out", Number(), 9),
        (r"y=out:state (\w+)", Number(), "'diverged', is not a number"),
        (r"y=out:g = (\S+)", Number(), "'nan', is no label"),
        (r"y=out:h = (\S+)", Number(), "no match"),
        (r"y=absent:(\d)", Number(), "no file absent"),
    ],
)
def test_a_target_is_the_first_group_of_the_last_match(tmp_path, text, kind, label):
    lines = "f = 1|g = 1|step 1: 0.5|step 2: 0.25|20 °C|f = -1.5D+02|g = nan|state diverged|9"
    (tmp_path / "out").write_bytes(lines.replace("|", "\r\n").encode("cp1252"))
    reading = parse_reading(text, ["y"])
    if isinstance(label, str):
        with pytest.raises(CallFailed, match=label):
            reading.label(tmp_path, kind)
    else:
        assert reading.label(tmp_path, kind) == label


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "bob's $(x) 50% {x}"
    ids = ["../up", "A", "a", "a/b", "a b", "$(touch made)", "-rf", "é" * 300]
    save(pd.DataFrame({"id": ids, "x": np.arange(8) + 0.5, "z": [1, 2] * 4}), folder / "pool.csv")
    (folder / "deck.in").write_text("x = {x}\nz = {z}\n")
    return folder


def answers(folder, rows=(0,), **options):
    options = {"pool": "pool.csv", "id": "id", "template": "deck.in", "budget": 4, **options}
    with stages_of(folder / "study", **options) as stages:
        source = label_source(stages.job)
        source.check(stages.pool.record)
        found = [answer for batch in source.request(stages.pool, rows) for answer in batch]
        return found, stages.job.monitor.notices


@pytest.mark.slow
def test_each_row_runs_in_a_folder_of_its_own_that_is_kept(folder):
    (folder / "case/system").mkdir(parents=True)
    (folder / "case/system/id").write_text("{row_id}")
    (folder / "case/mesh").write_bytes(mesh := b"\0\xff{x}\x81")
    (folder / "solve.sh").write_text("cp deck.in out.log; echo 42; echo done >&2")
    (folder / "out.log").write_text("x = 99")
    read = [r"u=out.log:x = (\S+)", r"v=out.log:z = (\S+)"]
    options = {"template": ["deck.in", "case"], "command": "sh solve.sh out.log", "read": read}
    status = run_study(
        folder / "study", pool="pool.csv", id="id", target=["u", "p", "v"], budget=8,
        family="linear", parallel=3, **options,
    )  # fmt: skip
    labels = Study(folder / "study").ledger.read()
    assert status.labels.have == 8
    assert labels.values == {n: {"u": n + 0.5, "v": n % 2 + 1, "p": 42} for n in range(8)}
    runs = sorted((folder / "study/runs").iterdir())
    ids = pd.read_csv(folder / "pool.csv")["id"].tolist()
    assert [(run / "case/system/id").read_text() for run in runs] == ids
    assert [(runs[0] / name).read_text() for name in ("stdout.txt", "stderr.txt")] == [
        "42\n",
        "done\n",
    ]
    assert (runs[0] / "case/mesh").read_bytes() == mesh
    assert not list(folder.parent.rglob("made"))


def test_the_output_of_an_earlier_try_is_not_taken_for_a_label(folder):
    script = folder / "run"
    script.write_text("#!/bin/sh\n[ -e ../tried ] && exit; touch ../tried; echo {x} > out; exit 3")
    script.chmod(0o755)
    (answer,), _ = answers(folder, template="run", command="./run", read="y=out")
    assert not answer.values and "left no file out" in answer.error
    assert (folder / "study/runs/0-.._up~1/out").read_text() == "0.5\n"


def test_an_unused_input_and_a_coarse_format_are_pointed_out(folder):
    (folder / "deck.in").write_text("{x:.0f} {Z}")
    _, notices = answers(folder, command="echo {row_id:>9} 1")
    assert "'z' is used in no template" in notices[0] and "{Z} is left" in notices[0]
    assert "rounds 'x' by up to 0.5" in notices[1]
    (folder / "deck.in").write_text("{x:.3e}")
    (answer,), notices = answers(folder, command="echo {z:.1f}")
    assert (answer.values, notices) == ({"y": 1}, [])


@pytest.mark.parametrize(
    ("deck", "options", "message"),
    [
        ("{X}", {}, "every row would get the same label"),
        ("{x:%.3f}", {}, "no format"),
        ("{x}", {"command": "echo {x:.3q}"}, "no format"),
        ("{x}", {"template": "absent.in"}, "does not exist"),
        ("{x}", {"template": ["deck.in", "deck.in"]}, "overwrite each other"),
        ("{x}", {"template": "."}, "copied into itself"),
        ("{x}", {"command": "./deck.in"}, "not executable"),
        ("{x}", {"command": None}, "Give --command"),
        ("{x}", {"read": "yy=out:(1)"}, "Did you mean 'y'"),
        ("{x}", {"read": "y=out:(1"}, "no regular expression"),
        ("{x}", {"read": "y=../out:(1)"}, "all rows would share"),
        ("{x}", {"read": "y"}, "NAME=FILE:REGEX"),
    ],
)
def test_what_would_waste_every_call_is_refused_before_the_first(folder, deck, options, message):
    (folder / "deck.in").write_text(deck)
    options = {"template": "deck.in", "command": "echo 1", **options}
    with pytest.raises(InputError, match=message):
        run_study(folder / "study", pool="pool.csv", target="y", budget=4, **options)
    assert not (folder / "study").exists()


@pytest.mark.slow
def test_learn_runs_a_deck_and_takes_its_targets_from_read(folder, monkeypatch):
    monkeypatch.chdir(folder)
    frame = pd.read_csv("pool.csv")[["x", "z"]]
    read = ["u=deck.in:x = (.*)", "v=stdout:z = (.*)"]
    options = {"template": folder / "deck.in", "command": "cat deck.in", "read": read}
    model = labelwise.learn(frame, budget=6, family="linear", **options)
    assert model.targets == ["u", "v"]
    np.testing.assert_allclose(model.predict(frame), frame, atol=1e-9)
