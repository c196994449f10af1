"""Nothing that was paid for is dropped, overwritten or left out of the model without a word."""

import errno
import tempfile

import numpy as np
import pandas as pd
import pytest
from lab_bench import POOL, TRUTH, Bench
from support import run_study, save

import labelwise
from labelwise import InputError, LabelwiseError
from labelwise.cli.predicting import write_predictions
from labelwise.numerics.features.censoring import Censored
from labelwise.storage.study.folder import Study
from labelwise.storage.study.ledger import Ledger
from labelwise.storage.study.outputs import check_output
from labelwise.tasks.pipeline import stages
from labelwise.tasks.progress.status import describe, status_of

pytestmark = pytest.mark.slow

X = POOL[["heat", "dose"]]
QUICK = {"budget": 20, "family": "linear", "width": 1}


@pytest.mark.filterwarnings("ignore:.*no label")
def test_one_bad_value_fails_only_its_own_row(tmp_path):
    asked = []

    def oracle(rows):
        answers = TRUTH[rows].tolist()
        if not asked:
            answers[:5] = ["diverged", 1e308, None, "<99", str(answers[4])]
        asked.extend(rows)
        return answers

    model = labelwise.learn(X, oracle, study=tmp_path, **QUICK)
    labels = Study(tmp_path).ledger.read()
    assert (len(asked), list(labels.failed)) == (23, asked[:3])
    assert "'diverged', which is not a number" in labels.failed[asked[0]].error
    assert labels.standing(asked[3])[1].labels == {"y": Censored("<", 99)}
    np.testing.assert_allclose(model.predict(X), TRUTH, atol=1e-2)


def test_an_answer_of_the_wrong_shape_comes_back_with_the_error():
    with pytest.raises(InputError, match="for 20 rows") as caught:
        labelwise.learn(X, lambda rows: TRUTH[rows][1:], **QUICK)
    assert caught.value.answer.tolist() == TRUTH[caught.value.rows][1:].tolist()


@pytest.mark.parametrize("full", ["ledger.jsonl", ".jsonl"], ids=["one disk", "every disk"])
def test_a_batch_that_the_disk_cannot_take_is_not_bought_again(tmp_path, monkeypatch, full):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    asked, append = [], Ledger.append

    def refuse(ledger, entries):
        if ledger.path.name.endswith(full):
            raise OSError(errno.ENOSPC, "No space left on device")
        append(ledger, entries)

    def oracle(rows):
        asked.extend(rows)
        return TRUTH[rows]

    with (
        monkeypatch.context() as patch,
        pytest.raises(LabelwiseError, match="disk is full") as caught,
    ):
        patch.setattr(Ledger, "append", refuse)
        labelwise.learn(X, oracle, **QUICK)
    assert caught.value.labels == {row: {"y": TRUTH[row]} for row in asked}
    if full == "ledger.jsonl":
        monkeypatch.setattr("labelwise.tasks.labels.unsaved._IN_MEMORY", {})
    (study,) = tmp_path.glob("*-labelwise")
    assert labelwise.learn(X, oracle, study=study, **QUICK).rows.tolist() == sorted(asked)
    assert list(tmp_path.iterdir()) == [study]


@pytest.fixture
def done(tmp_path):
    save(POOL, tmp_path / "pool.csv")
    save(TRUTH.to_frame("y").assign(z=1 - TRUTH), tmp_path / "all.csv")
    run_study(
        tmp_path / "study", pool="pool.csv", labels="all.csv", target="y", ignore="sample", **QUICK
    )
    return Bench(tmp_path)


def test_a_correction_refits_the_model_and_the_report(done):
    row = min(done.study.ledger.read().values)
    done.label(f"{row},1e60", mode="correct")
    before, largest = done.study.report_path.read_text(), labelwise.load(done.study.path)
    assert 1e58 < np.abs(largest.predict(POOL)).max() < 1e61, "the largest label that is allowed"
    done.label(withdraw=[str(row)])
    np.testing.assert_allclose(labelwise.load(done.study.path).predict(POOL), TRUTH)
    assert done.study.report_path.read_text() != before
    assert not status_of(done.study).model_is_stale


def test_a_correction_during_the_fit_is_fitted(done, monkeypatch):
    row, recover = min(done.study.ledger.read().values), stages.Stages.recover_network

    def correct_first(*arguments):
        done.label(f"{row},500", mode="correct")
        return recover(*arguments)

    monkeypatch.setattr(stages.Stages, "recover_network", correct_first)
    status = run_study(done.study.path)
    assert not status.model_is_stale
    assert status.model.targets[0].error.rmse > 10


def test_a_target_with_no_label_is_named_and_keeps_the_target_error_unmet(done):
    status = run_study(done.study.path, target=["y", "z"], target_error=1)
    assert "Warning: z has no label yet" in describe(status)
    assert "is not yet certain" in describe(status)
    status = run_study(done.study.path, budget=30)
    assert [target.name for target in status.model.targets] == ["y", "z"]


def test_a_column_of_another_kind_is_fitted_anew(tmp_path):
    frame = pd.DataFrame({"code": np.arange(90) % 3, "dose": POOL["dose"][:90]})
    save(frame.assign(y=(frame["code"] == 1) + frame["dose"]), tmp_path / "pool.csv")
    run_study(study := tmp_path / "study", pool="pool.csv", labels="pool.csv", target="y", **QUICK)
    assert labelwise.load(study).error.rmse > 0.1
    assert run_study(study, categorical="code").model.targets[0].error.rmse < 1e-9
    assert run_study(study, budget=30).labels.have == 30


def test_predictions_for_the_pool_have_its_inputs_and_replace_nothing_it_needs(done, tmp_path):
    write_predictions(done.study.path, None, tmp_path / "out.csv", {}, network=False)
    out = pd.read_csv(tmp_path / "out.csv")
    assert list(out)[:5] == ["row_id", "heat", "dose", "solvent", "y_pred"]
    pd.testing.assert_frame_equal(out.iloc[:, 1:4], POOL.iloc[:, 1:])
    (tmp_path / "link.csv").symlink_to(tmp_path / "all.csv")
    new = str(save(POOL, tmp_path / "new.csv"))
    for name in ("pool.csv", "link.csv", "new.csv", "study/to-label.xlsx", "study/sheets/a.csv"):
        with pytest.raises(InputError, match=r"would (overwrite|write into)"):
            write_predictions(done.study.path, new, tmp_path / name, {}, network=False)
    with pytest.raises(InputError, match="the study's --labels"):
        labelwise.export(done.study.path, tmp_path / "all.csv", what="labels")
    with pytest.raises(InputError, match="a part of the study"):
        labelwise.export(labelwise.load(done.study.path), done.study.model_path)


def test_a_folder_of_pool_files_and_a_simulators_files_are_spared(done, tmp_path):
    save(POOL, tmp_path / "table.csv")
    manifest = done.study.manifest()
    named = {"pool": str(tmp_path / "parts"), "command": "sim --data=table.csv {heat}"}
    named |= {"labels": None, "template": ("deck.csv",), "workdir": str(tmp_path)}
    manifest.settings = manifest.settings.model_copy(update=named)
    done.study.save(manifest)
    for name, option in {
        "parts/new.csv": "pool",
        "table.csv": "command",
        "deck.csv": "template",
    }.items():
        with pytest.raises(InputError, match=f"the study's --{option}"):
            check_output(tmp_path / name, done.study)
    check_output(tmp_path / "study/predictions.csv", done.study)
