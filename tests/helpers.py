import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

# With one worker the default engine makes one stack; with two, two threads share the clients.
ENGINES = {
    "serial": {"engine": "serial", "workers": 1},
    "auto": {"engine": "auto", "workers": 1},
    "auto-threads": {"engine": "auto", "workers": 2},
}
DEVICE = os.environ.get("UNSKEW_TEST_DEVICE", "cpu")
if DEVICE == "cuda":  # there the two ways are graphs and ordinary operations
    ENGINES = {"serial": {}, "no-graphs": ENGINES["auto"] | {"replay": False}} | ENGINES
REAL_DATA = Path(os.environ.get("UNSKEW_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def needed(path):
    """`path`, which may be absent on a laptop but not in CI."""
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is not there")
    return path


def command(*arguments, **options):
    words = [sys.executable, "-m", "unskew", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=300, **options)


def clients(sizes, shape=(1, 8, 8), classes=4, seed=0, test_rows=40):
    """Noisy class prototypes, with each client favouring its own classes."""
    rng = np.random.default_rng(seed)
    prototypes = rng.normal(size=(classes, *shape))
    mixes = rng.dirichlet(np.full(classes, 0.7), len(sizes))
    y = np.concatenate([rng.choice(classes, n, p=mix) for n, mix in zip(sizes, mixes, strict=True)])
    y_test = np.arange(test_rows) % classes

    def inputs(labels):
        return (prototypes[labels] + rng.normal(size=(len(labels), *shape))).astype(np.float32)

    owner = np.repeat(np.arange(len(sizes)), sizes)
    return {"x": inputs(y), "y": y, "client": owner, "x_test": inputs(y_test), "y_test": y_test}


def all_weights(result):
    """Every model that a run saved."""
    files = sorted(result.folder.rglob("*.safetensors"))
    files = [file for file in files if file.stem != "predictions"]
    assert files
    return {
        f"{file.stem}/{name}": tensor
        for file in files
        for name, tensor in result.state_dict(None if file.stem == "model" else file.stem).items()
    }


def cpu_plans(result):
    """The paths that a run chose, apart from its choice of CUDA graphs."""
    return {plan for rule, plan in result.summary.plans.items() if not rule.endswith("on CUDA")}


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(all_weights(first), all_weights(second), rtol=0, atol=tolerance)
