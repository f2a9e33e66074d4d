"""The folder of a comparison too large to train in a test, with made-up scores."""

import json
from types import SimpleNamespace

import numpy as np

from unskew.comparison.conclusions import rank
from unskew.comparison.judgement import judge
from unskew.core.files import write_json
from unskew.options.run import RunConfig
from unskew.outcomes.gains import Gain
from unskew.runs.files.summary import ComparisonSummary, PlannedRun, RunSummary

ROLES = {"local": "alone", "pooled": "ceiling"}


def write_crowd(folder, methods, names, rounds=20):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(60, rng.dirichlet(np.full(10, 0.3), len(names))).tolist()
    config = {"data": ["made-up"], "model": "mlp", "validation_fraction": 0}
    config |= {"param": {}, "budget_bytes": None, "budget_gradients": None}
    config |= {"baseline": "local", "plain_verdicts": True}
    planned, started = [], {}
    for number, method in enumerate(methods):
        level, role = rng.uniform(0.6, 0.9), ROLES.get(method, "federated")
        about = {"method": method, "partition": "natural", "seed": 0}
        about["config"] = RunConfig(epochs=1, lr=0.01).model_dump() | config | {"method": method}
        planned.append(PlannedRun(**about, folder=str(number), role=role))
        traffic = int(10 ** rng.uniform(5, 8)) * (role == "federated")
        costs = [
            {"bytes_up": traffic * n, "bytes_down": traffic * n, "gradient_samples": 60_000 * n}
            for n in range(1, rounds + 1)
        ]
        started[str(number)] = run = RunSummary(
            **about,
            status="finished",
            fingerprints={},
            classes=list("0123456789"),
            test={"accuracy": level, "rows": 30 * len(names), "origin": "made up"},
            validation={"accuracy": level},
            cost=costs[-1],
            collaboration=np.eye(len(names)).tolist() if number == 3 else None,
            sites=[
                {"name": name, "n_train": 60, "n_test": 30, "accuracy": right, "label_counts": own}
                for name, own, right in zip(
                    names, counts, rng.binomial(30, level, len(names)) / 30, strict=True
                )
            ],
        )
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / "summary.json").write_text(run.model_dump_json())
        lines = (
            json.dumps({"round": n, "test_accuracy": level * (1 - 0.8**n), **cost}) + "\n"
            for n, cost in enumerate(costs, 1)
        )
        (folder / str(number) / "metrics.jsonl").write_text("".join(lines))

    def ask(folder, pairing, sites):
        alone, other = (started[name].sites for name in pairing.seeds[0][0])
        scores = [(a.accuracy, b.accuracy) for a, b in zip(alone, other, strict=True)]
        return [
            Gain("accuracy", a, b, b - a, b - a - 0.15, b - a + 0.15, 30, "", 0.07, 29)
            for a, b in scores
        ]

    summary = ComparisonSummary(separate_test=True, runs=planned, config=config, status="finished")
    rank(summary, started)
    judge(summary, started, SimpleNamespace(gains=ask, review=lambda *_: None), folder)
    write_json(folder / "summary.json", summary.model_dump())
