"""One BayBE campaign with its default recommender, which prints the rows it tried as JSON.

benchmarks/goals.py runs this with the Python of an environment that has BayBE and PyArrow.
"""

import json
import sys
import time
import warnings

import baybe
import botorch  # noqa: F401 - BayBE imports it late, and imports are not to be timed
import torch
from baybe.parameters import CategoricalParameter, NumericalDiscreteParameter
from baybe.searchspace import SearchSpace, SubspaceDiscrete
from baybe.targets import NumericalTarget
from baybe.utils.random import set_random_seed
from goals_problems import optimum_table


def campaign(table, budget, batch, seed):
    set_random_seed(seed)
    inputs, target = table.iloc[:, :-1], table.columns[-1]
    parameters = [
        NumericalDiscreteParameter(name, column.unique().tolist())
        if column.dtype.kind in "if"
        else CategoricalParameter(name, column.unique().tolist(), encoding="OHE")
        for name, column in inputs.items()
    ]
    positions = {cells: row for row, cells in enumerate(inputs.itertuples(index=False, name=None))}
    search = baybe.Campaign(
        # Its from_dataframe would spend minutes on checking the cells of a test function.
        SearchSpace(discrete=SubspaceDiscrete(parameters=parameters, exp_rep=inputs)),
        NumericalTarget(target).to_objective(),
        allow_recommending_already_measured=False,
        allow_recommending_already_recommended=False,
    )
    rows = []
    while len(rows) < budget:
        asked = search.recommend(batch)[inputs.columns]
        rows += [positions[cells] for cells in asked.itertuples(index=False, name=None)]
        search.add_measurements(table.iloc[rows[-batch:]])
    return rows


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    name, data, *numbers = sys.argv[1:]
    table, started = optimum_table(name, data), time.process_time()
    rows = campaign(table, *map(int, numbers))
    seconds = time.process_time() - started
    print(json.dumps({"rows": rows, "seconds": seconds, "version": baybe.__version__}))
