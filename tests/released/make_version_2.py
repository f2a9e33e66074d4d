"""Writes version 2's fixtures. Run it with that release, commit 899c1a8, never with later code.

    PYTHONPATH=RELEASE/src python tests/released/make_version_2.py tests/released/v2

A real study's folder is `served/STUDY/STAGE`, and its sites' are `served/STUDY/STAGE-SITE`.
"""

import json
import os
import re
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from unskew.experiment.checkpoints import Checkpoints
from unskew.experiment.metrics import MetricsLog

import unskew
from tests.contract.crasher import die_at
from tests.processes import FORKS, Network
from tests.released.fixtures import ADDRESS, plant_seed, replace_in, store
from tests.tables import patients
from unskew.cli.main import main

# Every child process imports this file too.
assert Path(unskew.__file__).is_relative_to(os.environ["PYTHONPATH"]), unskew.__file__

# A stored answer is repeated only for the same starting weights, bit for bit. Random ones differ in
# their last bit between processors, so the studies that store answers start from zeros.
NETS = """from torch import nn


def frozen_body(input_shape, num_classes):
    layers = nn.Linear(input_shape[0], 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh()
    return nn.Sequential(nn.Sequential(*layers).requires_grad_(False), nn.Linear(128, num_classes))


def from_zeros(input_shape, num_classes):
    layer = nn.Linear(input_shape[0], num_classes)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
"""
BOUNDS = """classes = ["healthy", "sick"]

[columns]
age = {low = 18, high = 100}
"blood pressure" = {low = 60, high = 200}
chol = {low = 0, high = 1, blanks = true}
city = {categories = ["Oslo, Norway", "São Paulo", "Zürich"]}
"""
TABLES = "--data a.csv --data b.csv --data c.csv --label disease --workers 1"
NET = "--method fedavg --rounds 4"
FROM_ZEROS = "nets.py:from_zeros"
SCALED = "--schema served/statistics/finished/schema.toml"
# A run's options, and the call after which it is killed. `boost` has trees by then, also in `auto`.
RUNS = {
    "glm": ("--method glm", ("save", 4)),
    "boost": ("--method boost --param depth=3 --param trees=12", ("save", 7)),
    "auto": ("--method auto --model mlp-small --rounds 4", ("save", 45)),
    "frozen": (f"{NET} --model nets.py:frozen_body", None),
    "net": (f"{NET} --model mlp-small", None),
    "scaled": (f"{NET} --model logreg {SCALED}", None),
}
# Killed after logging round 3, a coordinator has saved round 2, and its sites have answered round 3.
STUDIES = {
    "masked": (f"{NET} --model {FROM_ZEROS} --secure-aggregation", ("add", 3)),
    "glm": ("--method glm", ("save", 4)),
    "private": (f"{NET} --model {FROM_ZEROS} {SCALED} --epsilon 1", ("add", 3)),
}


def command(words, death):
    """Be the `unskew` command, save at every chance, and die after the call that `death` names."""
    Checkpoints.is_due = lambda *_: True
    if death:
        die_at({"save": Checkpoints, "add": MetricsLog}[death[0]], *death)
    sys.argv = ["unskew", *words.split()]
    main()


def play(words, death=None):
    process = FORKS.Process(target=command, args=(f"{words} --quiet", death))
    process.start()
    process.join()
    assert process.exitcode == (-signal.SIGKILL if death else 0), words


def play_at_sites(network, words, out, death=None, names="abc", terms=()):
    """Play a coordinator's command with real sites, and return the ε that each says it has spent."""

    def join(name):
        own = *terms, "--model", FROM_ZEROS
        return network.join(name, *own, state=f"{out}-{name}", data=f"{name}.csv", models=[])

    for name in names:  # a private study's held-out rows follow from the seed
        site = join(name)
        site.wait_for("audit.jsonl")
        site.kill()
        plant_seed(f"{out}-{name}", name)
    sites = {name: join(name) for name in names}
    place = f"--listen {network.address} --certs certs/server --sites {','.join(names)}"
    play(f"{words} --label disease {place} --out {out}", death)
    if not death:
        assert {site.status() for site in sites.values()} == {0}
    network.close()
    for file in (*Path(out).glob("*.toml"), *Path(out).glob("*.json")):
        replace_in(file, network.address, ADDRESS)
    spent = {name: re.findall(r"spent ε = ([\d.]+)", site.said) for name, site in sites.items()}
    return {f"{out}-{name}": float(told[-1]) for name, told in spent.items() if told}


def make_real_studies():
    limit = ("--max-epsilon", 1.2)
    with closing(Network(Path.cwd(), None)) as network:
        words = "statistics --schema bounds.toml --epsilon 0.5 --secure-aggregation"
        spent = play_at_sites(network, words, "served/statistics/finished", terms=limit)
        for study, (options, death) in STUDIES.items():
            sites = {"names": "ab", "terms": limit} if study == "private" else {}
            words, folder = f"serve {options}", f"served/{study}"
            spent |= play_at_sites(network, words, f"{folder}/finished", **sites)
            play_at_sites(network, words, f"{folder}/interrupted", death, **sites)
    Path("spent.json").write_text(json.dumps(spent, indent=2) + "\n")


def make_runs():
    for name, (options, death) in RUNS.items():
        play(f"run {TABLES} {options} --out finished/{name}")
        if death:
            play(f"run {TABLES} {options} --out interrupted/{name}", death)
    options = "--methods local,fedavg,glm --model logreg --rounds 4 --folds 2"
    play(f"compare {TABLES} {options} --out comparison")


def make_predictions():
    """Store what each model predicts for `new.csv`, under its folder and any site's name."""
    folders = [*Path().glob("finished/*"), Path("comparison")]
    for study in STUDIES:
        folders += [Path(f"served/{study}/finished{site}") for site in ("", "-a")]
    models = [(folder.as_posix(), None) for folder in sorted(folders)]
    personal = [
        Path("finished/auto"),
        Path("comparison"),
        *sorted(Path().glob("comparison/*/best")),
    ]
    models += [(folder.as_posix(), site) for folder in personal for site in "abc"]
    lines = []
    for folder, site in models:
        lacks_code = re.fullmatch("served/(masked|private)/finished-a", folder)
        line = {"folder": folder, "site": site, "model": FROM_ZEROS if lacks_code else None}
        frame = unskew.load(**line).predict_frame("new.csv")
        lines.append(json.dumps(line | {"frame": frame.to_dict("list")}))
    Path("predicted.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        Path("nets.py").write_text(NETS)
        Path("bounds.toml").write_text(BOUNDS, encoding="utf-8")
        for seed, (name, rows) in enumerate({"a": 150, "b": 150, "c": 150, "new": 20}.items()):
            patients(rows, seed).to_csv(f"{name}.csv", index=False)
        make_real_studies()
        make_runs()
        make_predictions()
        store(root, target, "*.log")
