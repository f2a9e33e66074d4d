"""Time and memory from a table on disk to ten sites' model inputs, each size in a new process."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BLOCK_ROWS = 50_000


def write(path: Path, rows: int) -> None:
    """50 columns: 32 of decimals (8 with gaps), 10 of whole numbers, 6 of words, a site, a label."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)

    def words(stem: str, count: int) -> pa.Array:
        return pa.array([f"{stem}{n}" for n in range(count)]).take(rng.integers(count, size=size))

    blocks = []
    for start in range(0, rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, rows - start)
        columns = {
            f"x{n}": pa.array(rng.normal(size=size).round(6), mask=rng.random(size) < 0.1 * (n < 8))
            for n in range(32)
        }
        columns |= {f"n{n}": rng.integers(1000, size=size) for n in range(10)}
        columns |= {f"c{n}": words("kind", 8) for n in range(6)}
        blocks.append(pa.table(columns | {"site": words("ward", 10), "label": words("class", 2)}))
    save = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
    save(pa.concat_tables(blocks), path)


def load(path: Path) -> dict:
    from unskew.data.read_options import ReadOptions
    from unskew.data.readers.sources import Source, load_dataset
    from unskew.data.splits.partitions.spec import parse
    from unskew.runs.split import SplitSpec, split_dataset

    start = time.perf_counter()
    reading = ReadOptions(label="label", site="site")
    dataset = load_dataset([Source(str(path), str(path))], None, reading, None)
    data = split_dataset(dataset, SplitSpec(parse("natural"), len(dataset.sites), min_cell=5))
    assert dataset.digest  # every run takes it
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": time.perf_counter() - start,
        "bytes": peak * (1 if sys.platform == "darwin" else 1024),
        "rows": len(data.train.rows) + len(data.test.rows),
    }


def in_new_process(*words: object) -> str:
    command = [sys.executable, __file__, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--formats", default="csv,parquet")
    parser.add_argument("--write", type=Path, help="only write this file")
    parser.add_argument("--load", type=Path, help="only load this file")
    arguments = parser.parse_args()
    if arguments.write:
        write(arguments.write, arguments.rows[0])
    elif arguments.load:
        print(json.dumps(load(arguments.load)))
    else:
        print("| Format | Rows | File | Time | Peak memory |\n|---|---|---|---|---|")
        for suffix in arguments.formats.split(","):
            for rows in arguments.rows:
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder) / f"table.{suffix}"
                    in_new_process(rows, "--write", path)
                    found = json.loads(in_new_process("--load", path))
                    print(
                        f"| {suffix} | {found['rows']:,} | {path.stat().st_size / 1e6:.0f} MB | "
                        f"{found['seconds']:.1f} s | {found['bytes'] / 1e9:.2f} GB |",
                        flush=True,
                    )
