"""What real processes and mutual TLS add, on loopback. Run nothing beside it."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import unskew

EXCHANGES = 1000


class Echo(unskew.Method):
    """Each exchange sends the model to every site and gets it back, and nothing is trained."""

    def round(self, model, fed):
        seconds = []
        for _ in range(EXCHANGES):
            began = time.perf_counter()
            fed.ask(self.echo, fed.sites, model)
            seconds.append(time.perf_counter() - began)
        slow = np.quantile(seconds, 0.99)
        fed.note(f"{median(seconds) * 1000:.2f} ms an exchange; 99% within {slow * 1000:.2f} ms")
        return model

    @unskew.task
    def echo(self, site, model):
        return model


if __name__ == "__main__":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from unskew.api.serve import rehearse

    with tempfile.TemporaryDirectory() as folder:
        shared = {"data": "digits", "partition": "iid", "model": "logreg", "quiet": True}
        echo = rehearse(
            method=f"{__file__}:Echo", clients=4, rounds=1, out=Path(folder, "4"), **shared
        )
        print("4 sites, without masks:", *echo.summary.notes)
        shared |= {"method": "fedavg", "clients": 20, "rounds": 60}
        for words, masked in ("without masks", False), ("masked", None):
            fedavg = rehearse(secure_aggregation=masked, out=Path(folder, words), **shared)
            seconds = np.median(np.diff([line["seconds"] for line in fedavg.metrics]))
            print(f"20 sites, {words}: {1 / seconds:.1f} rounds of FedAvg a second, with scoring")
