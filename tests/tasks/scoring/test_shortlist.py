"""The shortlist that scoring keeps: its law, the reading it saves, and doing without it."""

from functools import reduce

import numpy as np
import pytest
from scipy.stats import chisquare, poisson
from support import Recorder, score_only

import labelwise
from labelwise.storage.pool.blocks import BlockArray, Span
from labelwise.storage.records import nest, read_arrays, unnest, write_arrays
from labelwise.storage.study.folder import Study
from labelwise.tasks.pipeline.direct import select_only
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.session import running
from labelwise.tasks.scoring import candidates, shortlist
from labelwise.tasks.scoring.shortlist import Shortlist, Thinning, poisson_draws
from labelwise.tasks.selection.strategies import model_guided

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).standard_t(4, size=(110_000, 3))


def perform(stage, folder, **options):
    study, options = Study(folder), {"target": "y", "degree": 2, "budget": 80, **options}
    with running(study, options) as settings, computing() as compute:
        return stage(Job(study, settings, compute, Recorder(), InMemory(X)))


def test_each_row_is_drawn_a_poisson_number_of_times():
    means = np.tile([0.02, 0.3, 1.0, 4.0], 25_000)
    (span,) = BlockArray("unread", rows=1, width=1).spans()
    won = Shortlist.of(
        Thinning(0, 1, slope=0.5, floor=0.1).draw(span, [(means[:, None], 2 * means)])
    )
    drawn = won.rows[poisson_draws(won, 0.5, np.random.default_rng(0))]
    counts = np.bincount(drawn, minlength=len(means)).reshape(-1, 4)
    for mean, own in zip(means, counts.T, strict=False):
        expected = np.append(poisson.pmf([0, 1], mean), poisson.sf(1, mean)) * len(own)
        assert chisquare(np.bincount(own.clip(max=2)), expected).pvalue > 0.001
        assert own.mean() == pytest.approx(mean, abs=4 * np.sqrt(mean / len(own)))
    assert abs(np.corrcoef(drawn, np.arange(len(drawn)))[0, 1]) < 0.02


@pytest.mark.parametrize("sampler", ["auto", "bss", "leverage"])
def test_the_first_round_does_not_read_the_pool_again(monkeypatch, sampler):
    rows_read, read = [], Span._read

    def counted(span, start, stop):
        rows_read.append(stop - start)
        return read(span, start, stop)

    monkeypatch.setattr(Span, "_read", counted)
    picked = labelwise.select(X, budget=400, degree=2, sampler=sampler)
    assert sum(rows_read) == 3 * len(X), "the survey, the whitening and the scoring"
    assert picked.certificate.spectrum == pytest.approx((1, 1), abs=0.5)


def test_a_wide_pool_gets_a_shorter_shortlist_that_still_serves(monkeypatch):
    monkeypatch.setattr(shortlist, "SAMPLE_CELLS", 100_000)
    wide = np.random.default_rng(0).normal(size=(100_000, 120))
    options = {"budget": 150, "family": "linear"}
    with monkeypatch.context() as unread:
        unread.delattr(candidates, "_draw_span")
        picked = labelwise.select(wide, **options)
    monkeypatch.setattr(Thinning, "covers", lambda self, other: False)
    assert labelwise.select(wide, **options).rows.tolist() == picked.rows.tolist()


def test_a_pass_goes_on_from_a_checkpoint_that_holds_its_raw_values_in_one_piece():
    def part(row, raw):
        names = ("rows", "scores", "uniforms")
        return nest("shortlist", dict.fromkeys(names, np.array([row])) | {raw: X[[row]]})

    total = reduce(shortlist.merged, [part(0, "raw"), part(9, "raw-9"), part(10, "raw-10")])
    whole = Shortlist.of(unnest("shortlist", total))
    assert whole.rows.tolist() == [0, 9, 10]
    assert np.array_equal(whole.raw, X[whole.rows])


def test_later_rounds_choose_the_same_rows_from_a_shortlist(monkeypatch, tmp_path):
    monkeypatch.setattr(model_guided, "MODEL_SCORED_ROWS", 20_000)
    rereads, draw = [], candidates._draw_span

    def counted(thinning, start, item):
        rereads.append(thinning.number)
        return draw(thinning, start, item)

    def asked(name):
        rows = []

        def oracle(indices):
            rows.extend(indices.tolist())
            if len(rows) == 64:
                raise KeyboardInterrupt  # the last fit is not the point
            return np.sin(X[indices, 0]) + X[indices, 1]

        with pytest.raises(KeyboardInterrupt):
            labelwise.learn(X, oracle, budget=64, rounds=3, family="kernel", study=tmp_path / name)
        return sorted(rows)

    monkeypatch.setattr(candidates, "_draw_span", counted)
    shortlisted = asked("shortlisted")
    assert not rereads
    monkeypatch.setattr(Thinning, "covers", lambda self, other: False)
    assert asked("reread") == shortlisted
    assert max(rereads) > 1


@pytest.fixture(scope="module", params=["auto", "bss"])
def first_round(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh") / "study"
    return request.param, perform(select_only, folder, sampler=request.param, seed=5)


@pytest.mark.parametrize("stored", ["without a shortlist", "for another seed"])
def test_scores_stored_otherwise_give_the_same_rows(tmp_path, first_round, stored):
    sampler, fresh = first_round
    perform(score_only, tmp_path / "old", seed=0 if stored == "for another seed" else 5)
    if stored == "without a shortlist":
        header, arrays = read_arrays(path := tmp_path / "old" / "scores" / "leverage.npz")
        write_arrays(path, header, {name: arrays[name] for name in ("sums", "maxima", "checksums")})
    assert perform(score_only, tmp_path / "old", seed=5).leverage.shortlist is None
    assert perform(select_only, tmp_path / "old", sampler=sampler).weights == fresh.weights
