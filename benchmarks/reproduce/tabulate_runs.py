"""What the reproductions share: resumable runs, and Markdown tables of their results.

Set SEEDS=1 in the environment for a quicker look than the usual three seeds give.
"""

import os
import re
from statistics import fmean

import unskew
from unskew.core.amounts import amount

SEEDS = range(int(os.environ.get("SEEDS", 3)))


def run(experiment, name, seed, **options):
    """A run that has ended is only read. One worker, so that the digits repeat on any core count."""
    folder = f"runs/{experiment}/{re.sub(r'[^a-zA-Z0-9.]+', '-', name)}-seed{seed}"
    return unskew.run(**options, seed=seed, workers=1, quiet=True, out=folder)


def spread(accuracies):
    """The mean in percent, with the range if there are several."""
    values = [100 * accuracy for accuracy in accuracies]
    return f"{fmean(values):.1f}" + f" ({min(values):.1f}–{max(values):.1f})" * (len(values) > 1)


def final(runs, part="test"):
    text = spread(getattr(result.summary, part).accuracy for result in runs)
    diverged = sum(result.status == "diverged" for result in runs)
    return f"{text}, {diverged} diverged" if diverged else text


def costs(result):
    """Bytes both ways, round trips and per-sample gradients."""
    cost = result.cost
    sent = amount(cost.bytes_up + cost.bytes_down, "B")
    return sent, f"{cost.round_trips:,}", amount(cost.gradient_samples)


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
