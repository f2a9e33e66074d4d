"""How often the verdicts' intervals hold the true gain.

python benchmarks/verdicts/intervals.py OUT quick|full [STUDY ...]

Sites are drawn from known rules. A site's true gain is that of the saved models on many fresh
patients of its own. It resumes, and prints the studies that have ended. `full` leaves every option
at its default. `quick` has a linear net of a given length, and takes a tenth of the time.
"""

import json
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

import unskew
from unskew.comparison.chosen_model import load_trained
from unskew.outcomes.catalogue import metric_named
from unskew.runs.files.names import MODEL
from unskew.runs.files.summary import read_summary

WIDTH, FRESH_ROWS = 6, 6000
OPTIONS = {
    "quick": {
        "methods": "best,fedavg,glm",
        "model": "logreg",
        "rounds": 4,
        "steps": 20,
        "eval_every": 0,
    },
    "full": {},
}
# By study: its outcome, the patients at its sites, their visits, and the logit of a positive row.
# Up to 50 sites are cross-validated. More get one hold-out.
STUDIES = {
    "small": ("classes", [15, 30, 50, 120] * 9, 1, 0),
    "rare": ("classes", [60, 150, 400] * 6, 1, -3.6),
    "visits": ("classes", [12, 25, 50] * 6, 4, 0),
    "numbers": ("regression", [15, 30, 50, 120] * 9, 1, 0),
    "survival": ("survival", [30, 60, 150] * 6, 1, 0),
    "many": ("classes", [15, 30, 50, 50, 200, 20] * 35, 1, 0),
    "many rare": ("classes", [70, 150, 500] * 30, 1, -3),
    "many visits": ("classes", [12, 12, 110] * 24, 3, 0),
    "many numbers": ("regression", [15, 30, 45, 150] * 30, 1, 0),
}


def draw(study, site, patients, purpose):
    """Of five sites, one has a rule of its own, and one has labels that nothing predicts."""
    outcome, _, visits, bias = STUDIES[study]
    key = [list(STUDIES).index(study), site]
    own, rng = np.random.default_rng([*key, 0]), np.random.default_rng([*key, purpose])
    rule = 0.6 + own.uniform(0, 0.4) * own.normal(size=WIDTH)
    rule = {3: own.normal(size=WIDTH), 4: 0 * rule}.get(site % 5, rule)
    patient = np.repeat(range(patients), visits)
    x = rng.normal(size=(patients, WIDTH))[patient] + 0.3 * rng.normal(size=(len(patient), WIDTH))
    signal = x @ rule + 0.5 * x[:, 0] * x[:, 1] * rule.any() + bias + own.uniform(-0.8, 0.8)
    noise = rng.logistic(size=patients)[patient] + 0.3 * rng.normal(size=len(x))
    frame = pd.DataFrame(x, columns=[f"x{n}" for n in range(WIDTH)])
    if outcome == "survival":
        time, end = rng.exponential(np.exp(-0.6 * signal)), rng.exponential(1.5, len(x))
        return frame.assign(time=np.minimum(time, end) + 0.01, event=(time < end).astype(int))
    frame["y"] = signal + noise if outcome == "regression" else (signal + noise > 0).astype(int)
    return frame.assign(patient=patient + 1000 * site) if visits > 1 else frame


def train(study, mode, out):
    outcome, sizes, visits, _ = STUDIES[study]
    frames = [draw(study, s, n, 1).assign(site=f"s{s:03}") for s, n in enumerate(sizes)]
    options = {"time": "time", "event": "event"} if outcome == "survival" else {"label": "y"}
    options |= {"outcome": outcome, "site": "site", **({"group": "patient"} if visits > 1 else {})}
    data = pd.concat(frames, ignore_index=True)
    return unskew.compare(data=data, **OPTIONS[mode], **options, out=out, quiet=True, workers=1)


@lru_cache(maxsize=64)
def _load(file):
    return load_trained(file, None)


def true_score(file, rows, metric):
    trained = _load(file)
    features = trained.schema.features
    x = np.stack([(rows[f.name] - f.mean) / f.deviation for f in features], 1).astype(np.float32)
    if "time" in rows:
        y = np.column_stack([rows["time"], rows["event"], 0 * rows["time"]])
    else:
        y = rows["y"].to_numpy(copy=True)
    return metric_named(metric).merit(trained.outcome.metrics[metric].score(trained.outputs(x), y))


def checks(study, result):
    """Every verdict that has figures, with its true gain; then the overall ones."""
    summary, rows = result.summary, []
    files = {}
    for run in (*summary.runs, *summary.baselines):
        folder = result.folder / run.folder
        for site in read_summary(folder).sites:
            files.setdefault((run.method, site.name), []).append(
                folder / (site.model_file or MODEL)
            )
    scores = {}
    for verdict in (verdict for verdict in result.verdicts if verdict.gain is not None):
        place = int(verdict.site[1:])
        fresh = draw(study, place, FRESH_ROWS // STUDIES[study][2], 2)
        for method in ("best", verdict.method):
            if (key := (verdict.site, method, verdict.metric)) not in scores:
                own = [true_score(f, fresh, verdict.metric) for f in files[method, verdict.site]]
                scores[key] = np.mean(own)
        truth = scores[key] - scores[verdict.site, "best", verdict.metric]
        use = next((entry.use for entry in result.advice if entry.site == verdict.site), None)
        rows.append(verdict.model_dump() | {"truth": truth, "use": use, "study": study})
    for entry in result.overall:
        alike = [
            r["truth"] for r in rows if (r["method"], r["metric"]) == (entry.method, entry.metric)
        ]
        rows.append(entry.model_dump() | {"truth": np.mean(alike), "study": "overall"})
    return rows


def main(out, mode, *studies):
    for study in studies or STUDIES:
        if not (file := out / f"{study}.json").exists():
            file.write_text(json.dumps(checks(study, train(study, mode, out / study))))
    every = pd.concat(pd.read_json(file) for file in sorted(out.glob("*.json")))
    every = every.assign(
        covered=(every.low <= every.truth) & (every.truth <= every.high),
        clear=every.verdict != "unclear",
        wrong=((every.verdict == "helps") & (every.truth <= 0))
        | ((every.verdict == "hurts") & (every.truth >= 0)),
    )
    sites = every[every.study != "overall"]
    figures = {"verdicts": ("covered", "size"), "covered": ("covered", "mean")}
    figures |= {"clear": ("clear", "mean"), "wrong": ("wrong", "sum")}
    print(pd.concat([every, sites.assign(study="all sites")]).groupby("study").agg(**figures))
    print(sites.groupby("method").agg(**figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
