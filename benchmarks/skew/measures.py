"""Which measure sees which skew: six sites in two planted groups, on scikit-learn's digits.

A cell is the adjusted Rand index between the planted groups and those found in the measure's
matrix, by seed: 1 is a perfect recovery, and 0 is no groups or chance.
Usage: python measures.py [SEED ...]
"""

import sys
import time
from collections import defaultdict
from statistics import fmean

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from unskew.analyses.diagnosis import idle_engine
from unskew.core.amounts import amount
from unskew.federation.server import Federation
from unskew.options.files import IN_MEMORY
from unskew.options.run import RunConfig
from unskew.report.tables import TextTable
from unskew.runs.inputs import Inputs
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites
from unskew.skew.groups import as_distances, groups_of
from unskew.skew.measures import MEASURES, Measurements

SKEWS = ("labels", "features", "swapped")
PLANTED = np.array([0, 0, 0, 1, 1, 1])


def prepared(skew, seed):
    digits, rng = load_digits(), np.random.default_rng(seed)
    x, y = (digits.images[:, None] / 16).astype(np.float32), digits.target
    second = rng.random(len(y)) < (np.where(y < 5, 0.1, 0.9) if skew == "labels" else 0.5)
    if skew == "features":
        x[second] = np.rot90(x[second], axes=(2, 3))
    if skew == "swapped":
        y = np.where(second, (y + 1) % 10, y)
    arrays = {"x": x, "y": y, "client": 3 * second + rng.integers(3, size=len(y))}
    options = {"validation_fraction": 0.2, "seed": seed, "workers": 1}
    config = RunConfig.of({"data": IN_MEMORY + "rows", **options})
    inputs = Inputs(config, {IN_MEMORY + "rows": arrays})
    return SimulatedSites(inputs).prepare(resolve_run(config, inputs))


def recovery(matrix, measure):
    group_of = np.zeros(len(matrix))
    for number, group in enumerate(groups_of(as_distances(matrix, measure.is_distance))):
        group_of[group] = number
    return adjusted_rand_score(PLANTED, group_of)


def row(name, seeds):
    measure, scores, costs = MEASURES[name], defaultdict(list), []
    for skew in SKEWS:
        for seed in seeds:
            with idle_engine(prepared(skew, seed)) as engine:
                began = time.process_time()
                matrix = measure.matrix(Measurements(Federation(engine)))
                seconds, cost = time.process_time() - began, engine.cost
            scores[skew].append(f"{recovery(matrix, measure):.2g}")
            costs.append((seconds, cost.bytes_up + cost.bytes_down, cost.round_trips))
            print(name, skew, seed, matrix.round(3).tolist(), file=sys.stderr, flush=True)
    seconds, sent, trips = map(fmean, zip(*costs, strict=True))
    cells = [", ".join(scores[skew]) for skew in SKEWS]
    return [name, *cells, f"{seconds:.2g}", amount(sent, "B"), f"{trips:,.0f}"]


if __name__ == "__main__":
    seeds = list(map(int, sys.argv[1:])) or [1]
    headers = ["measure", *SKEWS, "CPU seconds", "sent", "trips"]
    print(TextTable(f"Seeds {seeds}", headers, [row(name, seeds) for name in MEASURES]).markdown())
