"""The other tools. Each takes a pool, its labels, test rows, a budget and a seed, and predicts."""

import contextlib
import io
import warnings

import numpy as np
import pandas as pd


def encode(pool, test):
    """One-hot, standardised on the pool, then 5·tanh(z/5)."""
    both = pd.get_dummies(pd.concat([pool, test])).to_numpy(dtype=np.float64)
    seen = both[: len(pool)]
    spread = seen.std(axis=0)
    clipped = 5 * np.tanh((both - seen.mean(axis=0)) / np.where(spread > 0, spread, 1) / 5)
    return clipped[: len(pool)], clipped[len(pool) :]


def inputs_for(peer, pool, test):
    """Fingerprints and embeddings stay as they are, with a list column spread out."""
    if peer not in ("tanimoto", "ridge"):
        return encode(pool, test)
    parts = ([np.stack(part[name].to_numpy()) for name in part] for part in (pool, test))
    return tuple(np.column_stack(columns).astype(np.float64) for columns in parts)


def random_rows(pool, budget, seed):
    return np.random.default_rng(seed).choice(len(pool), budget, replace=False)


def gaussian_process(pool, y, test, budget, seed):
    """Matérn 5/2 with a length scale per input, plus white noise, on random labels."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    rows, inputs = random_rows(pool, budget, seed), pool.shape[1]
    matern = Matern(np.full(inputs, np.sqrt(inputs)), nu=2.5)
    kernel = ConstantKernel() * matern + WhiteKernel(0.1, (1e-10, 1e5))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = GaussianProcessRegressor(kernel, normalize_y=True).fit(pool[rows], y[rows])
    return model.predict(test)


def boosted_trees(pool, y, test, budget, seed):
    """scikit-learn's histogram gradient boosting with its defaults, on random labels."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    rows = random_rows(pool, budget, seed)
    return HistGradientBoostingRegressor(random_state=seed).fit(pool[rows], y[rows]).predict(test)


def tanimoto_process(pool, y, test, budget, seed):
    """Tanimoto's similarity of bits, a constant and the likeliest noise, on random labels."""
    rows = random_rows(pool, budget, seed)
    known, centre = pool[rows], y[rows].mean()

    def kernel(bits):
        shared = bits @ known.T
        return 1 + shared / np.maximum(bits.sum(axis=1)[:, None] + known.sum(axis=1) - shared, 1)

    values, axes = np.linalg.eigh(kernel(known))
    rotated, variances = (y[rows] - centre) @ axes, values + np.logspace(-4, 1, 40)[:, None]
    loss = np.log((rotated**2 / variances).mean(axis=1)) + np.log(variances).mean(axis=1)
    return centre + kernel(test) @ axes @ (rotated / variances[loss.argmin()])


def ridge(pool, y, test, budget, seed):
    """scikit-learn's ridge regression, with the penalty set by leave-one-out, on random labels."""
    from sklearn.linear_model import RidgeCV

    rows = random_rows(pool, budget, seed)
    return RidgeCV(np.logspace(-3, 4, 29)).fit(pool[rows], y[rows]).predict(test)


def bmdal(pool, y, test, budget, seed):
    """bmdal_reg's own network: a random quarter of the labels, then three batches by LCMD."""
    np.Inf = np.inf  # noqa: NPY201 - bmdal_reg 3.0.2 predates NumPy 2
    import torch
    from bmdal_reg.bmdal.algorithms import select_batch
    from bmdal_reg.bmdal.feature_data import TensorFeatureData
    from bmdal_reg.nn_interface import NNRegressor

    def fit(rows):
        model = NNRegressor(seed=seed, device="cpu", preprocess_data=False)
        centre, spread = y[rows].mean(), y[rows].std()
        model.fit(pool[rows], (y[rows] - centre) / spread)
        return model, centre, spread

    warnings.filterwarnings("ignore", "Full backward hook")
    tensor = torch.as_tensor(pool, dtype=torch.float)
    rows = random_rows(pool, budget // 4, seed)
    with contextlib.redirect_stdout(io.StringIO()):
        for size in np.diff(np.arange(1, 5) * budget // 4):
            rest = np.setdiff1d(np.arange(len(pool)), rows)
            parts = {"train": tensor[rows], "pool": tensor[rest]}
            picks, _ = select_batch(
                batch_size=int(size),
                models=[fit(rows)[0].model_.get_single_model(0)],
                data={name: TensorFeatureData(part) for name, part in parts.items()},
                y_train=None,
                base_kernel="grad",
                kernel_transforms=[("rp", [512])],
                selection_method="lcmd",
            )
            rows = np.concatenate([rows, rest[picks.numpy()]])
        model, centre, spread = fit(rows)
    return model.predict(test)[:, 0] * spread + centre


PEERS = {
    "bmdal": bmdal,
    "gp": gaussian_process,
    "trees": boosted_trees,
    "tanimoto": tanimoto_process,
    "ridge": ridge,
}
