"""What secure aggregation adds to a round of `cnn` over five real sites. Run nothing beside it.

A site takes 60 steps of 50 rows in a round, as in the `device` workload. That is a quarter of an
epoch, so masking weighs four times as much as it would with the default of one.
"""

import os
import tempfile
from pathlib import Path

import numpy as np

STUDY = {"data": "fashion-mnist", "partition": "iid", "clients": 5, "model": "cnn", "rounds": 4}
TRAINING = {"method": "fedavg", "steps": 60, "batch_size": 50, "lr": 0.01}


def seconds_a_round(out: Path, masked: bool) -> float:
    """The median, with its scoring, of the rounds after the first."""
    from unskew.api.serve import rehearse

    result = rehearse(out=out, secure_aggregation=masked, quiet=True, **STUDY, **TRAINING)
    return float(np.median(np.diff([line["seconds"] for line in result.metrics])))


if __name__ == "__main__":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with tempfile.TemporaryDirectory() as folder:
        plain, masked = (seconds_a_round(Path(folder, str(on)), on) for on in (False, True))
    print(f"{plain:.2f} s a round in the clear, {masked:.2f} s masked: {masked / plain - 1:+.0%}")
