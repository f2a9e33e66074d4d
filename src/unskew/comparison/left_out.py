"""`--leave-site-out`: each method is trained without each site in turn, and scored there."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from unskew.comparison.backend import Backend
from unskew.comparison.chosen_model import load_trained
from unskew.comparison.conclusions import wanted_metric
from unskew.comparison.selection import Selector
from unskew.core.errors import InputError
from unskew.core.groups import grouped
from unskew.data.readers.new_labels import class_numbers
from unskew.data.schema.encode import encode_inputs
from unskew.data.splits.without_site import rows_of_site
from unskew.models.catalogue import MODELS
from unskew.runs.files import folders
from unskew.runs.files.summary import (
    ComparisonSummary,
    LeftOut,
    PlannedRun,
    RunSummary,
    ScoreSummary,
    read_summary,
)
from unskew.runs.inputs import Inputs
from unskew.runs.simulation import SimulatedSites
from unskew.saved_models.external import score_outputs, summary_of

FOLDER = "leave-site-out"
FEWEST_SITES = 3


def left_out_runs(summary: ComparisonSummary, backend: Backend) -> list[PlannedRun]:
    """The first split's runs that end in one shared model, again without each site."""
    if not summary.config.get("leave_site_out"):
        return []
    inputs = _inputs(backend)
    first, sites = summary.runs[0], inputs.dataset.sites
    _check(summary, sites)
    shared = [
        run
        for run in summary.runs
        if run.split == first.split and not inputs.method(run.config["method"]).personal
    ]
    if not shared:
        raise InputError(
            "--leave-site-out needs a method with one model for all sites, since a new site has "
            "none of its own. Add one, such as fedavg."
        )
    return [
        _without(run, site, f"{FOLDER}/{name}/{run.folder}")
        for site, name in zip(sites, folders.file_names(sites), strict=True)
        for run in shared
    ]


def score_left_out(
    summary: ComparisonSummary, runs: Sequence[PlannedRun], backend: Backend, folder: Path
) -> list[LeftOut]:
    """A sweep is chosen anew for each site, on the validation rows of the others."""
    results = []
    for site, own in grouped(runs, lambda run: run.config["without_site"]).items():
        ended = {run.folder: read_summary(folder / run.folder) for run in own}
        finished = {
            name: run
            for name, run in ended.items()
            if isinstance(run, RunSummary) and run.status == "finished"
        }
        selector = Selector(finished, wanted_metric(summary))
        for method, settings in grouped(own, lambda run: run.method).items():
            (best,) = selector.best_setting(settings)
            result = LeftOut(site=site, method=method, setting=best.setting, folder=best.folder)
            if best.folder in finished:
                result.test = _score(folder / best.folder, site, _inputs(backend))
            results.append(result)
    return results


def _inputs(backend: Backend) -> Inputs:
    assert isinstance(backend.sites, SimulatedSites)
    return backend.sites.inputs


def _check(summary: ComparisonSummary, sites: Sequence[str]) -> None:
    if len(sites) < FEWEST_SITES:
        raise InputError(
            f"--leave-site-out needs {FEWEST_SITES} sites or more, and the data names {len(sites)}. "
            "Give a --data file for each, or their column with --site."
        )
    if any((r.partition, r.config["clients"]) != ("natural", len(sites)) for r in summary.runs):
        raise InputError(
            "--leave-site-out is for the data's own sites. Drop --partition and --clients."
        )
    if summary.runs[0].config["schedule"]:
        raise InputError("--leave-site-out changes the sites that --schedule numbers. Drop one.")


def _without(run: PlannedRun, site: str, folder: str) -> PlannedRun:
    clients = run.config["clients"] - 1
    config = run.config | {"without_site": site, "test_fraction": 0.0, "folds": None, "fold": 0}
    config |= {"clients": clients, "per_round": min(run.config["per_round"], clients)}
    return run.model_copy(update={"folder": folder, "fold": None, "config": config})


def _score(run: Path, site: str, inputs: Inputs) -> ScoreSummary:
    trained = load_trained(run, None, None if inputs.model_name in MODELS else inputs.bare_factory)
    dataset, schema = inputs.dataset, trained.schema
    parts = rows_of_site(dataset, site)
    outputs = [trained.outputs(encode_inputs(schema, rows.x, trained=True)) for rows in parts]
    y = np.concatenate([rows.y for rows in parts])
    if schema.classes:
        y = class_numbers(dataset.classes, y, schema, f"The site {site}")
    scored, _ = score_outputs(trained, torch.cat(outputs), y)
    return summary_of(scored.overall, trained, f"all the rows of {site}")
