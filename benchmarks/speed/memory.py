"""The peak memory of one round on a torch data set, and on one ten times as large."""

import resource
import subprocess
import sys
import tempfile

SHAPE = 3, 64, 64
SIZES = 2_000, 20_000


def peak_megabytes(rows):
    import torch

    import unskew

    class Noise(torch.utils.data.Dataset):
        def __len__(self):
            return rows

        def __getitem__(self, index):
            return torch.rand(SHAPE), index % 10

    with tempfile.TemporaryDirectory() as out:
        options = {"model": "logreg", "rounds": 1, "epochs": 1, "lr": 1e-4, "workers": 1}
        unskew.run(data=Noise(), **options, out=out, quiet=True)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


if __name__ == "__main__":
    if len(sys.argv) > 1:
        rows = int(sys.argv[1])
        held = rows * 4 * SHAPE[0] * SHAPE[1] * SHAPE[2] / 1e6
        print(f"{rows:,} rows, {held:,.0f} MB as an array: peak {peak_megabytes(rows):,.0f} MB")
    else:
        for rows in SIZES:  # a process each, since a peak never falls
            subprocess.run([sys.executable, __file__, str(rows)], check=True)
