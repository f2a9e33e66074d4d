"""Analyses that share their exchanges: the same figures, in few requests that are always the same."""

import hashlib
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.analyses.consortia import consortium_of
from tests.analyses.estimate.fits import errors, patients, prepared
from tests.analyses.trial import CODEBOOK, at_real_sites, summary_of, trial
from tests.helpers import REAL_DATA, needed
from unskew.analyses.estimate.fit import fit_model
from unskew.analyses.plan import carry_out, columns_wanted, reading_of
from unskew.core.codec import encode
from unskew.core.errors import InputError, Refusal
from unskew.data.schema.codebook import entries_in
from unskew.options.analyses import analysis_config
from unskew.queries.estimate.census import CountTerms
from unskew.queries.estimate.constants import MeasureArguments
from unskew.queries.estimate.newton import DERIVATIVES, Derivatives, ModelSums
from unskew.queries.together import Together

SURVIVAL = {"time": "time", "event": "event"}


def carried_out(table, by_files=False, **options):
    """Carry out a plan whose codebook lists the table's columns. Also return its requests."""
    columns = {
        name: {} if values.dtype.kind in "if" else {"categories": sorted(set(values.dropna()))}
        for name, values in table.drop(columns="site").items()
    }
    codebook = entries_in({"columns": columns}, "The codebook", needs_scales=False)
    consortium, config = consortium_of(table)[0], analysis_config(options)
    consortium.by_files, requests, answers = by_files, [], consortium._sites.answers
    consortium._sites.answers = lambda query: requests.append(query) or answers(query)
    reading = reading_of(config, columns_wanted(config), codebook)
    return carry_out(config, consortium, reading, codebook), requests


def with_gaps():
    return trial().assign(pressure=lambda rows: rows.pressure.mask(rows.index % 7 == 0))


def digest_of_requests():
    options = {"describe": True, "by": "sex", "where": "age > 35", "impute": 3, "by_site": True}
    _, requests = carried_out(with_gaps(), formula="died ~ stage + sex + pressure", **options)
    return hashlib.sha256(encode(requests)).hexdigest()


@pytest.mark.slow
def test_the_requests_are_the_same_in_every_process():
    code = "from tests.analyses.test_exchanges import *; print(digest_of_requests())"
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    other = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONHASHSEED": seed},
        capture_output=True,
        text=True,
        check=True,
    )
    assert other.stdout.strip() == digest_of_requests()


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "age + sex + atrial_fib"},
        {"formula": "age + sbp + conscious + subtype + face + brainstem", "by": "rx_aspirin"},
        {"formula": "event ~ age + subtype + leg + arm", "where": "age >= 75", "by_site": True},
    ],
)
def test_five_countries_describe_and_estimate_in_five_exchanges(options):
    table = pd.read_csv(needed(REAL_DATA / "multisite" / "ist-survival.csv"))
    table = table[table.site.isin(["ARGE", "NETH", "NORW", "POLA", "SWED"])]
    table = table[["site", *(name for name in table if name in f"{options} time event")]]
    found, requests = carried_out(table, True, describe=True, **SURVIVAL, **options)
    exact = carried_out(table, **SURVIVAL, describe=True, **options)[0].estimates.fitted
    assert len(requests) <= 5 and found.description.survival.curves
    assert (abs(found.estimates.fitted.beta - exact.beta) < 1e-5 * errors(exact)).all()
    np.testing.assert_allclose(errors(found.estimates.fitted), errors(exact), rtol=1e-3)


def test_the_fits_of_an_imputation_share_their_exchanges():
    counts = [
        len(carried_out(with_gaps(), formula="died ~ age + pressure", impute=n, by_site=True)[1])
        for n in (2, 10)
    ]
    assert counts[0] == counts[1] <= 8


def test_a_small_group_delays_only_the_description(tmp_path):
    (tmp_path / "codebook.toml").write_text(CODEBOOK)
    table, plan = trial(), {"formula": "died ~ age", "schema": tmp_path / "codebook.toml"}
    table.loc[0, "sex"] = np.nan
    study = at_real_sites(tmp_path, table)
    alone = study.serve("alone", **plan)
    both = study.serve("both", describe=True, by="sex", **plan)
    assert summary_of(both)["cost"]["round_trips"] == summary_of(alone)["cost"]["round_trips"]
    np.testing.assert_allclose(both.params, alone.params, rtol=1e-9)


@pytest.mark.parametrize(
    ("rare", "formula", "censuses"),
    [
        ("worst", "died ~ stage + age + sex", 1),
        ("before", "died ~ age + stage", 1),  # the reference itself is rare
        ("worst", "died ~ stage * sex", 2),
        ("worst", "died ~ stage + I((stage == 'early') & (age > 60))", 2),
    ],
)
def test_a_rare_level_is_counted_again_only_if_it_changes_another_column(rare, formula, censuses):
    table = trial()
    table.loc[10:11, "stage"] = rare
    found, requests = carried_out(table, formula=formula)
    parts = [part for query in requests for part in getattr(query, "queries", [query])]
    assert sum(isinstance(part, CountTerms) for part in parts) == censuses
    pooled = smf.logit(f"{formula} + site", table.replace({"stage": {rare: "early"}})).fit(disp=0)
    late = found.estimates.design.names.index("stage[T.late]")
    assert found.estimates.fitted.beta[late] == pytest.approx(pooled.params["stage[T.late]"])


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_by_files_a_fit_stops_sooner_but_still_converges_or_names_separation(family):
    def fitted(rows, terms, by_files):
        consortium, model = prepared(rows, f"{'y' * (family != 'cox')} ~ {terms}", family)
        consortium.by_files = by_files
        return fit_model(consortium, model), consortium.cost.round_trips

    rows = patients(family, sizes=[20] * 12).assign(rare=lambda rows: 1 * (rows.o < 0.05))
    (exact, many), (near, few) = (fitted(rows, "exposed + x + rare", by) for by in (False, True))
    assert (few, many) == (4, 5 if family == "cox" else 4)
    assert bool(near.proportional_hazards) == (family == "cox")
    assert (abs(near.beta - exact.beta) < 1e-5 * errors(exact)).all()
    np.testing.assert_allclose(errors(near), errors(exact), rtol=1e-3)
    has_event = (rows.event if family == "cox" else rows.y) > 0
    with pytest.raises(InputError, match="Separation: 'z'"):
        fitted(rows.assign(z=1 * (~has_event & (rows.index % 10 == 0))), "x + z", True)


def test_clustered_errors_by_files_are_those_of_connected_sites():
    rows = patients("binomial", 1, [20] * 3).assign(x=lambda rows: rows.x**3)
    fits = []
    for by_files in (False, True):
        consortium, model = prepared(rows.assign(g=rows.index // 3), "y ~ x", "binomial", group="g")
        consortium.by_files = by_files
        fits.append(fit_model(consortium, model))
    assert fits[0].clusters
    np.testing.assert_allclose(*map(errors, fits), rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "died", "who"),
    [
        ({"formula": "died ~ age + stage"}, 0, "nobody"),
        ({"formula": "died ~ age + stage", "site_effect": "random"}, 1, "everybody"),
        ({"formula": "age + stage", "time": "days", "event": "died"}, 0, "nobody"),
    ],
)
def test_a_level_that_separates_is_named_after_two_exchanges(options, died, who, monkeypatch):
    table = trial()
    table.loc[table.index[table.died == died][:8], "stage"] = "before"  # which is the reference
    monkeypatch.setattr(Derivatives, "compute", None)
    with pytest.raises(InputError, match=f"^Separation: {who} with the level 'before' of stage"):
        carried_out(table, **options)


def test_a_level_whose_people_all_have_the_event_suits_a_cox_model():
    table = trial()
    table.loc[table.index[table.died == 1][:8], "stage"] = "worst"
    found, _ = carried_out(table, formula="stage", time="days", event="died")
    assert found.estimates.fitted.beta[-1] > 0


@pytest.mark.parametrize("masks", [True, False])
def test_queries_with_one_release_each_get_their_own_answer(masks):
    consortium, model = prepared(patients("cox"), "~ x", "cox", masks=masks)
    queries = Derivatives(model, np.zeros(1)), Derivatives(model, np.ones(1), tests_hazards=True)
    for together, query in zip(consortium.ask(Together(queries)), queries, strict=True):
        assert encode(list(vars(together).values())) == encode(
            [*vars(consortium.ask(query)).values()]
        )
    with pytest.raises(ValueError, match="wrong shape"):
        Together(queries).check({DERIVATIVES.name: {0: ModelSums.zeros(1), 1: ModelSums.zeros(2)}})
    with pytest.raises(Refusal, match="one release twice"):
        consortium.ask(Together((MeasureArguments(model, {}),) * 2))


def test_an_error_in_one_analysis_ends_the_other():
    consortium, model = prepared(patients("binomial"), "y ~ x", "binomial")
    before, wrong = set(threading.enumerate()), replace(model, formula="y ~ x + I(2 * x)")
    with pytest.raises(InputError, match="collinear"):
        consortium.side_by_side(*(lambda sites, m=m: fit_model(sites, m) for m in (model, wrong)))
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
    assert consortium.cost.round_trips == 1
