"""How often the intervals of regression and survival hold the true gain, with real training.

python benchmarks/verdicts/outcomes.py OUT

The true gain is that of the saved models on many fresh rows from the site's own distribution.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import unskew

SITES, WIDTH, FRESH_ROWS = 300, 10, 4000
SIZES = (40, 120, 400)
METRICS = {"regression": ("rmse", "mae", "r2"), "survival": ("c_index",)}


def draw(kind, site, rows, purpose):
    """Each site bends a common linear rule, and has its own level. Half the times are censored."""
    own, rng = np.random.default_rng(site), np.random.default_rng([site, purpose])
    rule, level = 0.3 + own.uniform(0, 0.3) * own.normal(size=WIDTH), own.uniform(-0.5, 0.5)
    x = rng.normal(size=(rows, WIDTH)).astype(np.float32)
    if kind == "regression":
        return x, x @ rule + level + rng.standard_t(5, size=rows)
    event, end = rng.exponential(np.exp(-x @ rule - level)), rng.exponential(size=rows)
    return x, np.column_stack([np.minimum(event, end), event < end])


def true_gains(kind, study):
    """By site, and then by metric."""
    runs, gains = study.runs, []
    for site in range(SITES):
        x, y = draw(kind, site, FRESH_ROWS, 2)
        y = y if kind == "regression" else np.column_stack([y, np.zeros(len(y))])  # one stratum
        merits = {"local": [], "fedavg": []}
        for run in runs:
            file = run.folder / (run.sites[site].model_file or "model.safetensors")
            bias, weight = sorted(safetensors.torch.load_file(file).values(), key=torch.Tensor.dim)
            output, outcome = torch.from_numpy(x) @ weight.T + bias, run.summary.outcome
            metrics = [outcome.metrics[name] for name in METRICS[kind]]
            merits[run.summary.method].append([m.merit(m.score(output, y)) for m in metrics])
        gains.append(np.mean(merits["fedavg"], 0) - np.mean(merits["local"], 0))
    return np.array(gains)


def main(out):
    sizes = np.resize(SIZES, SITES)
    options = {"methods": "local,fedavg", "model": "logreg", "rounds": 8, "folds": 5, "seeds": 0}
    options |= {"baseline": "local", "lr": 0.05, "workers": 1, "quiet": True}
    print(f"metric: covered at sites of {SIZES} rows; verdicts with the wrong sign")
    for kind, metrics in METRICS.items():
        parts = zip(*(draw(kind, site, n, 1) for site, n in enumerate(sizes)), strict=True)
        x, y = map(np.concatenate, parts)
        data, truths = {"x": x, "y": y, "client": np.repeat(range(SITES), sizes)}, None
        for column, metric in enumerate(metrics):
            study = unskew.compare(
                data=data, outcome=kind, metric=metric, out=out / kind, **options
            )
            truths = true_gains(kind, study) if truths is None else truths
            truth = truths[:, column]
            low, high = np.array([(v.low, v.high) for v in study.verdicts], float).T
            covered = (low <= truth) & (truth <= high)
            wrong = ((low > 0) & (truth <= 0)) | ((high < 0) & (truth >= 0))
            rates = ", ".join(f"{covered[sizes == size].mean():.0%}" for size in SIZES)
            print(f"{metric}: {rates}; {wrong.sum()} of {SITES}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
