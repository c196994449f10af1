"""The command line as a user meets it, and the commands in the guides."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, command_line, make_pool, run_script, run_study, save, truth

import labelwise
from labelwise.cli import options as _options
from labelwise.storage.study.settings import Settings

pytestmark = pytest.mark.slow

DOCS = ROOT / "docs"


def test_every_setting_is_a_documented_flag():
    assert _options.ALL.keys() - {"config"} == Settings.model_fields.keys() - {"workdir"}
    manual = (DOCS / "command-line.md").read_text()
    assert [name for name in _options.ALL if f"`--{name.replace('_', '-')}" not in manual] == []


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import labelwise; labelwise.learn", {"prefect"}),
        (
            "import labelwise.cli, labelwise.tasks.progress.status",
            {"prefect", "dask", "pandas", "scipy", "zarr"},
        ),
    ],
)
def test_slow_imports_wait_until_they_are_needed(program, unwanted):
    listing = f"{program}; import sys; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    )


def test_plan_run_status_and_predict(tmp_path, prefect_server):
    frame = make_pool().rename(columns={"y": "yield, dry"}).assign(spare=1.0, other=2.0)
    frame.loc[:4, "a"] = np.nan
    save(frame, tmp_path / "job" / "pool.csv")
    config = (
        'pool = "pool.csv"\nlabels = "pool.csv"\nbudget = 10\nfamily = "polynomial"\ndegree = 2'
    )
    (tmp_path / "job" / "study.toml").write_text(config)
    options = ["--config", "job/study.toml", "--target", "yield, dry", "--ignore", "spare,other"]
    plan = json.loads(command_line("plan", *options, "--budget", 80, "--json", cwd=tmp_path).stdout)
    assert [tuple(feature.values()) for feature in plan["features"]] == [
        ("a", "number", 5),
        ("b", "number", 0),
        ("kind", "category", 0),
    ]
    assert (plan["pool_rows"], plan["labels"], plan["rounds"]) == (600, 80, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job"]

    ran = command_line("run", "study", *options, "--budget", 80, cwd=tmp_path)
    assert ran.stdout.startswith("Study study: done.\n80 labels bought from a pool of 600 rows.")
    assert "Scoring the pool" in ran.stderr
    status = json.loads(command_line("status", tmp_path / "study", "--json").stdout)
    assert (status["state"], status["pool_rows"]) == ("done", 600)
    assert status["labels"].items() >= {"budget": 80, "have": 80, "pending": 0, "failed": 0}.items()
    assert status["model"]["basis"]["condition_number"] == pytest.approx(plan["condition_number"])
    assert status["model"]["basis"]["dimension"] == plan["dimension"]

    fresh = make_pool(50, seed=3).assign(part=[f"{n:04d}" for n in range(50)])
    fresh = fresh[["part", "kind", "b", "a"]]
    fresh.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    command_line("predict", "study", "new.csv", "--out", "out.csv", cwd=tmp_path)
    out = pd.read_csv(tmp_path / "out.csv", sep=";", decimal=",", dtype={"part": str})
    added = ["yield, dry_pred", "yield, dry_low", "yield, dry_high", "extrapolated"]
    assert list(out) == [*fresh, *added]
    assert out["part"].tolist() == fresh["part"].tolist()
    np.testing.assert_allclose(out[added[0]], truth(fresh), atol=0.2)
    assert ((out[added[1]] < out[added[0]]) & (out[added[0]] < out[added[2]])).all()


def test_predict_the_whole_pool_and_a_file_with_no_header(tmp_path):
    frame = make_pool(40_000)[["y", "a", "b"]]
    frame.to_csv(tmp_path / "pool.dat", sep="\t", header=False, index=False)
    frame[["a", "b"]][:20].to_csv(tmp_path / "new.dat", sep="\t", header=False, index=False)
    run_study(tmp_path / "s", pool="pool.dat", labels="pool.dat", target="c1", budget=40, degree=2)
    model = labelwise.load(tmp_path / "s")
    command_line("predict", "s", "--out", "all.parquet", cwd=tmp_path)
    command_line("predict", "s", "new.dat", "--network", "--out", "new.csv", cwd=tmp_path)
    everything, inputs = pd.read_parquet(tmp_path / "all.parquet"), frame[["a", "b"]].to_numpy()
    assert everything["row_id"].tolist() == list(range(40_000))
    np.testing.assert_allclose(everything["c1_pred"], model.predict(inputs))
    by_network = pd.read_csv(tmp_path / "new.csv")["c1_pred"]
    np.testing.assert_allclose(by_network, model.network.predict(inputs[:20]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status nowhere", "is not a study"),
        ("run nowhere", "is not a study"),
        ("run s --pool pool.csv --labels pool.csv --target Y2 --budget 9", "no column 'Y2'"),
        ("run s --config pool.csv", "not valid UTF-8 TOML"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, arguments, message):
    save(make_pool(), tmp_path / "pool.csv")
    refused = command_line(*arguments.split(), cwd=tmp_path, expect=2)
    assert message in refused.stderr
    assert not refused.stdout


@pytest.mark.parametrize("guide", ["simulator.md"])
def test_the_guides_commands_run(tmp_path, prefect_server, guide):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (DOCS / guide).read_text(), flags=re.S))
    run_script(script, tmp_path)
    for manifest in tmp_path.glob("*/study.json"):
        assert "done" in command_line("status", manifest.parent).stdout.splitlines()[0]
    assert pd.read_csv(tmp_path / "predictions.csv").filter(like="_pred").notna().all(axis=None)


def test_the_demo_shows_chosen_labels_beside_random_ones(tmp_path, prefect_server):
    printed = command_line("demo", "--out", tmp_path / "demo").stdout
    chosen, random = map(float, re.findall(r"(?:chosen|random) labels  (\S+)", printed))
    assert chosen < random < 2
    assert (tmp_path / "demo" / "report.html").exists()


def test_the_python_guides_example_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), flags=re.S)
    exec(example, {})
    assert "The guarantee holds" in capsys.readouterr().out


INTERRUPT_A_FINALISER = """
import signal, weakref
from labelwise import cli
cli.app = lambda **_: weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
cli.main()
"""


def test_a_signal_that_lands_in_a_finaliser_still_ends_the_run():
    assert subprocess.run([sys.executable, "-c", INTERRUPT_A_FINALISER]).returncode == 130
