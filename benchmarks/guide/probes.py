"""Why some methods do oddly badly in the guide: one change each, scored on validation rows."""

from pathlib import Path

import settings
from run import compared

from unskew.study.summary import setting_text

LABEL_SKEW = {
    "pfedgraph": {"lr": 0.03, "alpha": [0.1, 0.3, 0.8]},
    "race": {"lr": 0.03, "tau": [1, 100]},
    "fedlc": {"lr": 0.1, "tau": [0.1, 1]},
    "fedamd": {"lr": 0.03, "rounds": [30, 200]},
    "bvr-lsgd": {"lr": 0.03, "rounds": [30, 200]},
}
PROBES = [
    (["dirichlet:0.5", "classes:2"], settings.TUNING_SEED, LABEL_SKEW),
    ("quantity:0.5", settings.SEEDS, {"scaffold": {"lr": [0.01, 0.03]}}),
    ("quantity:0.5", settings.SEEDS, {"scaffold": {"lr": [0.01, 0.03], "steps": 15}}),
]

for number, (partition, seeds, methods) in enumerate(PROBES):
    param = {f"{name}.{key}": value for name, own in methods.items() for key, value in own.items()}
    options = settings.fashion(None) | settings.DEALT | {"partition": partition, "seeds": seeds}
    study = compared(Path(f"runs/probes/{number}"), list(methods), param, **options)
    for standing in sorted(study.ranking, key=lambda standing: standing.method):
        scores = (f"{setting_text(t.setting)}: {t.validation:.1%}" for t in standing.trials)
        print(number, standing.method, standing.partition, *scores, sep=" | ")
