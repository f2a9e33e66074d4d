"""The seconds of a Stratify epoch against a pooled one, on the default engine.

The two take turns, and each run's first epoch is left out as warm-up.
"""

from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory

import unskew

SETTING = {
    "data": "fashion-mnist",
    "model": "simple-cnn",
    "partition": "classes:1",
    "clients": 10,
    "optimizer": "adam",
    "batch_size": 128,
    "rounds": 3,
    "quiet": True,
}

seconds = {"pooled": [], "stratify": []}
for method in 2 * list(seconds):
    with TemporaryDirectory() as folder:
        metrics = unskew.run(**SETTING, method=method, out=folder).metrics
    seconds[method] += [b["seconds"] - a["seconds"] for a, b in pairwise(metrics)]
for method, epochs in seconds.items():
    print(f"{method}: {median(epochs):.2f} s an epoch ({min(epochs):.2f} to {max(epochs):.2f})")
print(f"ratio: {median(seconds['stratify']) / median(seconds['pooled']):.2f}")
