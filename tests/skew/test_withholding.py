"""The diagnosis and the methods that count, at real sites under the small-cell rule."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

from tests.planted import federation, planted
from unskew.methods.catalogue import METHODS
from unskew.report.diagnosis_maps import figures
from unskew.skew import discriminators
from unskew.skew.diagnosis.diagnose import diagnosis_of, skews_of
from unskew.skew.measures import Measurements
from unskew.skew.phases import completed
from unskew.skew.sketches import site_sketches, sketch_distances
from unskew.skew.withholding import countable, filled_in


@contextmanager
def real_sites(data, secure=False, **options):
    """A federation whose sites take themselves for real, and their replies by the task's name."""
    with federation(data, **options) as simulated:
        engine, replies = simulated._engine, {}
        context = replace(engine.context, real_sites=True, min_cell=5, secure=secure)
    with (
        patch("unskew.runs.prepare._context", return_value=context),
        federation(data, **options) as fed,
    ):
        ask = fed.ask

        def recorded(task, *arguments):
            replies[task.__name__] = dict(ask(task, *arguments))
            return replies[task.__name__]

        fed.ask = recorded
        yield fed, replies


def with_rare_class(rows=80, rare=2):
    """Site 0 has `rare` rows of class 1, and all rows are trained on."""
    data = planted(sites=3, rows=rows, classes=2)
    data["y"][:rows] = np.arange(rows) < rare
    return data


def found(skews):
    names = [kind for kind in ("label", "feature") if getattr(skews, f"{kind}_skew").skewed]
    return [*names, "meaning"] if skews.relabelled else names


def g_statistic(table):
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    return 2 * xlogy(table, table / np.maximum(expected, 1e-9)).sum()


@pytest.mark.parametrize("seed", range(20))
def test_each_cell_and_the_rest_of_a_table_have_enough_people(seed):
    rng = np.random.default_rng(seed)
    people = np.repeat(np.arange(8 + 3 * seed), rng.integers(1, 4, 8 + 3 * seed))
    cells = rng.choice(4, len(people), p=rng.dirichlet(np.full(4, 0.5)))
    counted = countable(cells, people, 5, rng)
    for rows in (~counted, *(counted & (cells == cell) for cell in range(4))):
        assert not 0 < len(set(people[rows])) < 5
    if all(len(set(people[cells == cell])) >= 5 for cell in set(cells)):
        assert counted.all()


def test_withheld_rows_go_where_they_make_the_sites_most_alike():
    reported = np.array([[0, 93], [50, 50]])
    assert filled_in(reported, np.array([98, 100])).tolist() == [[5, 93], [50, 50]]
    reported = np.array([[0, 10, 0], [10, 30, 20]])
    assert filled_in(reported, np.array([19, 60])).tolist() == [[3, 10, 6], [10, 30, 20]]


@pytest.mark.parametrize("seed", range(20))
def test_withholding_never_makes_sites_differ_more(seed):
    rng = np.random.default_rng(seed)
    table = rng.multinomial(rng.integers(8, 80, 4), rng.dirichlet(np.full(5, 3), 4))
    reported = np.where(table < 5, 0, table)
    filled = filled_in(reported, table.sum(1))
    assert (filled >= reported).all() and np.array_equal(filled.sum(1), table.sum(1))
    assert g_statistic(filled) <= g_statistic(table) + 1  # but for rounding to whole rows


@pytest.mark.parametrize(
    ("skew", "findings"),
    [(None, []), ("labels", ["label"]), ("features", ["feature"]), ("meaning", ["meaning"])],
)
def test_the_diagnosis_finds_what_was_planted_and_nothing_else(skew, findings):
    with real_sites(planted(skew, rows=150)) as (fed, _):
        assert found(skews_of(fed)) == findings


def test_a_label_that_is_half_withheld_is_not_said_to_mean_something_else():
    with real_sites(planted("labels", rows=60, seed=94)) as (fed, _):
        assert not skews_of(fed).relabelled


@pytest.mark.parametrize("seed", range(4))
def test_a_random_split_into_sites_of_very_unequal_size_has_no_skew(seed):
    data = planted(sites=1, rows=800, seed=seed)
    data["client"] = np.repeat(np.arange(5), [8, 17, 35, 90, 650])
    with real_sites(data) as (fed, _):
        assert found(diagnosis_of(fed)) == []


def test_no_count_of_a_diagnosis_nor_its_gap_to_a_total_is_small():
    with real_sites(with_rare_class(), test_fraction=0) as (fed, replies):
        summary = diagnosis_of(fed)
    for site in fed.sites:
        class_rows, histograms = replies["_counts"][site]
        sorting = replies["_sort_rows"][site][: len(class_rows)]
        labels, sketch = replies["_count_labels"][site], replies["_sketch_site"][site]
        for counts, total in [
            *((table, 80) for table in (labels, class_rows, sketch)),
            (histograms, class_rows[class_rows > 0, None]),
            (sorting, class_rows),
        ]:
            for numbers in (counts, total - counts.sum(-1).astype(int)):
                assert not ((numbers != 0) & (numbers < 5)).any()
    assert summary.sites[0].label_counts == [75, 0] and summary.label_skew.skewed
    assert "withheld counts of fewer than 5" in summary.notes[0] and "0 (5)" in summary.notes[1]
    assert "withheld" in figures(summary)["labels"]


def test_six_rows_of_one_patient_are_a_small_class():
    data = with_rare_class(rows=120, rare=6)
    frame = pd.DataFrame(data["x"]).add_prefix("x").assign(y=data["y"], site=data["client"])
    options = {"label": "y", "site": "site", "test_fraction": 0}
    with real_sites(frame.assign(who=np.arange(360) // 6), group="who", **options) as (fed, _):
        assert Measurements(fed).reported_label_counts[0].tolist() == [90, 0]
    with real_sites(frame, **options) as (fed, _):
        assert Measurements(fed).reported_label_counts[0].tolist() == [114, 6]


def test_the_replies_hide_the_value_and_the_label_of_the_one_patient_who_differs():
    def replies_with(patient, value):
        data = planted(sites=2, rows=120, classes=2)
        data["x"][:, -1], data["y"][:2] = 0, (0, 1)
        data["x"][patient, -1] = value
        data["x"][120:, -1] = np.arange(120) % 2
        with real_sites(data, test_fraction=0) as (fed, replies):
            assert Measurements(fed).histograms.counts.any()
        _, means, variances = replies["_moments"][0]
        return means[-1], variances[-1], replies["_counts"][0][1][:, -1].tolist()

    assert replies_with(0, 731) == replies_with(1, 52)


def test_the_common_levels_of_a_column_do_not_give_the_count_of_a_rare_one():
    rng = np.random.default_rng(0)
    blood = ["A"] * 50 + ["B"] * 49 + ["AB"] + ["A", "B", "AB", "AB"] * 25
    frame = pd.DataFrame(
        {"blood": blood, "y": rng.integers(2, size=200), "site": np.arange(200) // 100}
    )
    with real_sites(frame, label="y", site="site", test_fraction=0) as (fed, replies):
        assert set(Measurements(fed).histograms.names) == {"blood"}
    shares = replies["_moments"][0][1]
    assert sorted(shares[shares > 0]) == pytest.approx([0.49, 0.51])
    class_rows, counts = replies["_counts"][0]
    assert (class_rows[:, None] - counts.sum(2) == 5).all()


def test_data_without_small_cells_gives_the_simulated_diagnosis():
    rng = np.random.default_rng(0)
    data = planted(sites=3, rows=400, classes=2)
    data["x"] = (rng.random((1200, 3)) < 0.3 + 0.15 * data["client"][:, None]).astype(np.float32)
    with federation(data) as fed:
        simulated = diagnosis_of(fed)
    with real_sites(data) as (fed, _):
        real = diagnosis_of(fed)
    assert real.feature_skew.skewed and not real.notes
    for name in ("label_skew", "feature_skew", "sites"):
        assert getattr(real, name) == getattr(simulated, name)


def test_a_site_that_withholds_its_sketch_does_not_look_the_most_typical():
    data = planted(sites=1, rows=408)
    data["client"] = np.repeat(np.arange(3), [8, 200, 200])
    with real_sites(data) as (fed, replies):
        tables = site_sketches(fed, rows=100)
    assert replies["_sketch_site"][0].sum() < tables[0].sum() / 2
    assert sketch_distances(tables, tables.sum(0)[None]).argmax() == 0


@pytest.mark.parametrize("use_feature", [False, True])
def test_pfedjs_mixes_like_sites(use_feature):
    data = planted("features" if use_feature else "labels", rows=60)
    with real_sites(data) as (fed, _):
        weights = METHODS["pfedjs"](use_feature=use_feature, lam=0.05).start(fed)
    assert weights[:2, :2].sum() > 1.6 and weights[2:, 2:].sum() > 1.6


@pytest.mark.parametrize("secure", [False, True])
def test_fedproto_sends_no_mean_of_a_small_class(secure):
    method = METHODS["fedproto"]()
    with real_sites(with_rare_class(), secure, test_fraction=0, model="mlp") as (fed, _):
        sums, counts = fed._engine.ask(method.train, [0], [method.start(fed), True])[0]
    assert counts.tolist() == [75, 0] and sums[0].any() and not sums[1].any()


def test_a_discriminator_learns_nothing_from_a_small_class():
    def first_step(value):
        data = with_rare_class(rows=44)
        data["x"][:2] = value
        with real_sites(data, test_fraction=0) as (fed, replies):
            completed(discriminators.discriminator_distances(fed, rounds=1))
        return replies["_step"][0].tolist(), replies["_accuracies"][0].tolist()

    assert first_step(3) == first_step(-3)


def test_a_site_with_only_small_classes_sends_its_discriminators_back_untrained():
    data = planted(sites=1, rows=108)
    data["client"], data["y"][:8] = np.repeat([0, 1], [8, 100]), np.arange(8) % 4
    with real_sites(data, test_fraction=0) as (fed, replies):
        start = discriminators._initial_net(fed)
        completed(discriminators.discriminator_distances(fed, rounds=1))
        assert found(diagnosis_of(fed)) == []
    assert replies["_step"][0].equal(start) and not replies["_step"][1].equal(start)
    assert replies["_accuracies"][0].tolist() == [0.5]
