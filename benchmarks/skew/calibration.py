"""How often `diagnose` cries skew on random splits, and whether it names a planted one.

Usage: python calibration.py [DATA [LABEL]]
"""

import sys
from collections import Counter

import numpy as np

from unskew.analyses.diagnosis import idle_engine
from unskew.federation.server import Federation
from unskew.options.files import IN_MEMORY
from unskew.options.run import RunConfig
from unskew.runs.inputs import Inputs
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites
from unskew.skew.diagnosis.diagnose import skews_of

KINDS = ("label", "feature", "quantity")
SPLITS, SEEDS = 100, 5
CLIENTS, ROWS_EACH = (2, 4, 10, 30), (3, 8, 20, 50, 150)
PLANTED = ("dirichlet:0.5", "classes:2", "noise:0.1", "quantity:0.5", "swapped:2")
MOST_ROWS = 6000

data, label = [*sys.argv[1:], None, None][:2]
source = Inputs(RunConfig.of({"data": data, "label": label}), {}).dataset.train


def found(arrays, **options):
    # With a separate test set, no stratified hold-out evens the sites' classes out.
    arrays |= {"x_test": arrays["x"][:1], "y_test": arrays["y"][:1]}
    config = RunConfig.of({"data": IN_MEMORY + "rows", "model": "logreg", "workers": 1, **options})
    inputs = Inputs(config, {IN_MEMORY + "rows": arrays})
    with idle_engine(SimulatedSites(inputs).prepare(resolve_run(config, inputs))) as engine:
        skews = skews_of(Federation(engine))
    kinds = [kind for kind in KINDS if getattr(skews, f"{kind}_skew").skewed]
    return kinds + ["meaning"] * bool(skews.relabelled)


def sample(rows, rng):
    while True:
        chosen = rng.permutation(len(source))[:rows]
        if len(set(source.y[chosen])) > 1:
            return {"x": source.x[chosen], "y": source.y[chosen]}


def line(name, tally, total):
    counts = ", ".join(f"{kind} {tally[kind]}" for kind in (*KINDS, "meaning"))
    print(f"{name:14} of {total}: {counts}", flush=True)


tally = Counter()
for seed in range(SPLITS):
    rng, clients = np.random.default_rng(seed), CLIENTS[seed % len(CLIENTS)]
    arrays = sample(clients * ROWS_EACH[seed % len(ROWS_EACH)], rng)
    # Each row picks its site, so that the sizes vary by chance too.
    tally.update(
        found(arrays | {"client": rng.integers(clients, size=len(arrays["y"]))}, seed=seed)
    )
line("random splits", tally, SPLITS)

for partition in PLANTED:
    tally = Counter()
    for seed in range(SEEDS):
        arrays = sample(MOST_ROWS, np.random.default_rng(seed))
        tally.update(found(arrays, partition=partition, clients=10, seed=seed))
    line(partition, tally, SEEDS)
