"""How often the verdicts' intervals hold the true gain, with real training on simulated sites.

python benchmarks/verdicts/intervals.py OUT

The true gain is that of the saved models on many fresh rows from the site's own distribution.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import unskew
from unskew.training.scores import full_scores

SITES, WIDTH, FRESH_ROWS = 600, 10, 10_000
SIZES = (40, 120, 400)


def draw(site, rows, purpose):
    """Each site bends a common linear rule, and has its own share of positives."""
    own, rng = np.random.default_rng(site), np.random.default_rng([site, purpose])
    rule, bias = 0.5 + own.uniform(0, 0.6) * own.normal(size=WIDTH), own.uniform(-1.5, 1.5)
    x = rng.normal(size=(rows, WIDTH)).astype(np.float32)
    return x, (x @ rule + bias + rng.logistic(size=rows) > 0).astype(int)


def true_gains(study):
    """By site, and then by metric."""
    runs, gains = study.runs, []
    for site in range(SITES):
        x, y = draw(site, FRESH_ROWS, 2)
        scores = {"local": [], "fedavg": []}
        for run in runs:
            file = run.folder / (run.sites[site].model_file or "model.safetensors")
            bias, weight = sorted(safetensors.torch.load_file(file).values(), key=torch.Tensor.dim)
            found = full_scores(torch.from_numpy(x) @ weight.T + bias, y)
            scores[run.summary.method].append([found.accuracy, found.balanced_accuracy, found.auc])
        gains.append(np.mean(scores["fedavg"], 0) - np.mean(scores["local"], 0))
    return np.array(gains)


def main(out):
    sizes = np.resize(SIZES, SITES)
    x, y = map(np.concatenate, zip(*(draw(s, n, 1) for s, n in enumerate(sizes)), strict=True))
    data = {"x": x, "y": y, "client": np.repeat(range(SITES), sizes)}
    options = {
        "data": data,
        "methods": "local,fedavg",
        "model": "logreg",
        "rounds": 8,
        "workers": 1,
    }
    print(f"design, metric: covered at sites of {SIZES} rows; verdicts with the wrong sign")
    for design, split in {"5 folds": {"folds": 5}, "3 hold-outs": {"seeds": range(3)}}.items():
        truths = None
        for column, metric in enumerate(("accuracy", "balanced_accuracy", "auc")):
            study = unskew.compare(**options, **split, metric=metric, out=out / design, quiet=True)
            truths = true_gains(study) if truths is None else truths
            truth, used = truths[:, column], np.array([v.metric == metric for v in study.verdicts])
            low, high = np.array([(v.low, v.high) for v in study.verdicts]).T
            covered = (low <= truth) & (truth <= high)
            wrong = ((low > 0) & (truth <= 0)) | ((high < 0) & (truth >= 0))
            rates = ", ".join(f"{covered[used & (sizes == size)].mean():.1%}" for size in SIZES)
            print(f"{design}, {metric}: {rates}; {wrong[used].sum()} of {used.sum()}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
