"""The seconds of a Stratify epoch against a pooled one, on the default engine.

The two take turns, so that a drift in the machine's speed reaches both. The first pair is warm-up.
"""

from statistics import median
from tempfile import TemporaryDirectory

import unskew

SETTING = {
    "data": "fashion-mnist",
    "model": "simple-cnn",
    "partition": "classes:1",
    "clients": 10,
    "optimizer": "adam",
    "lr": 0.001,
    "batch_size": 128,
    "rounds": 1,
    "quiet": True,
}


def epoch_seconds(method):
    with TemporaryDirectory() as folder:
        return unskew.run(**SETTING, method=method, out=folder).metrics[0]["seconds"]


pairs = [(epoch_seconds("pooled"), epoch_seconds("stratify")) for _ in range(5)][1:]
for pooled, stratify in pairs:
    print(f"pooled {pooled:.2f} s, stratify {stratify:.2f} s: {stratify / pooled:.2f} times")
print(f"median: {median(stratify / pooled for pooled, stratify in pairs):.2f} times")
