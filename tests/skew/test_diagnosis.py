import csv
from importlib.resources import files

import numpy as np
import pytest
from pytest import approx
from scipy.stats import chi2_contingency, random_table

from tests.planted import federation, planted
from unskew.methods.catalogue import METHODS
from unskew.skew.diagnosis import chance, kinds
from unskew.skew.diagnosis.diagnose import diagnosis_of, skews_of
from unskew.skew.diagnosis.suggestions import BY_ROWS, SETTING_FOR, Measured, guide, leaders
from unskew.skew.groups import groups_of

HALVES = [["0", "1"], ["2", "3"]]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def diagnosed(arrays, **options):
    with federation(arrays, **options) as fed:
        return diagnosis_of(fed)


def found(skews):
    names = [k for k in ("label", "feature", "quantity") if getattr(skews, f"{k}_skew").skewed]
    return names + ["meaning"] * bool(skews.relabelled)


@pytest.mark.parametrize("rows", [400, 40_000])
def test_g_and_its_chance_law_are_the_textbooks_on_full_tables(rows, rng):
    table = rng.multinomial(rows, np.full(12, 1 / 12)).reshape(4, 3)
    textbook = chi2_contingency(table, lambda_="log-likelihood")
    ours = chance.contrast(table[:, None, None], rng)
    assert ours.observed == approx([textbook.statistic])
    assert ours.mean == approx([6], rel=0.12)
    assert ours.variance == approx([12], rel=0.35)
    assert ours.p_values == approx([textbook.pvalue], abs=0.08)


def test_tiny_sites_with_rare_classes_are_seldom_called_skewed(rng):
    tables = random_table([2, 3, 5, 5, 9, 40], [1, 2, 3, 8, 50], seed=0).rvs(100).astype(int)
    p_values = np.array([chance.contrast(t[:, None, None], rng).p_values[0] for t in tables])
    assert (p_values <= 0.01).sum() <= 3
    assert (p_values <= 0.5).sum() >= 25


def test_scores_run_from_chance_to_the_extreme(rng):
    apart = kinds.label_skew(50 * np.eye(3, dtype=int), "abc", "xyz", rng)
    assert (apart.score, apart.skewed) == (approx(1), True)
    assert apart.differences[0].how == "100% of its rows, 0% elsewhere"
    assert kinds.label_skew(np.full((3, 3), 50), "abc", "xyz", rng).score == 0
    assert kinds.quantity_skew([10**6, 1, 1], rng).score == approx(1, abs=1e-4)
    assert not kinds.quantity_skew([8, 12, 5, 11], rng).skewed
    assert kinds.quantity_skew([800, 1200, 500, 1100], rng).skewed


def test_random_shards_show_nothing():
    summary = diagnosed(planted(sites=12, rows=15))
    assert (found(summary), summary.groups) == ([], {})
    first, *others = (entry.method for entry in summary.suggested)
    assert (first, others[-1]) == ("auto", "fedavg")
    assert not any(METHODS[name].personal for name in others)


def test_label_skew_is_not_reported_as_feature_skew():
    summary = diagnosed(planted("labels"))
    assert found(summary) == ["label"]
    assert summary.groups["pfedjs"] == HALVES


def test_a_shift_in_one_column_is_named():
    summary = diagnosed(planted("features"))
    assert found(summary) == ["feature"]
    (difference,) = summary.feature_skew.differences
    assert difference.name == "input 6"
    assert difference.how == ("higher values" if difference.site in "23" else "lower values")
    assert summary.groups == {"pfedjs-features": HALVES, "race": HALVES}


def test_swapped_labels_are_neither_label_nor_feature_skew():
    summary = diagnosed(planted("meaning"))
    assert found(summary) == ["meaning"]
    assert summary.groups == {"meaning": HALVES}
    auto, leader, *_ = summary.suggested
    assert auto.method == "auto" and METHODS[leader.method].personal
    assert all("swapped:2" in entry.why and "95% interval" in entry.why for entry in (auto, leader))


@pytest.mark.parametrize(("classes", "odd"), [(2, 0), (2, 3), (4, 0)])
def test_the_one_site_with_two_labels_exchanged_is_named(classes, odd):
    arrays = planted(classes=classes)
    wrong = (arrays["client"] == odd) & (arrays["y"] < 2)
    (entry,) = diagnosed(arrays | {"y": arrays["y"] ^ wrong}).relabelled
    assert (entry.site, entry.meanings) == (str(odd), {"0": "1", "1": "0"})


def test_a_shift_towards_another_class_is_not_a_swap():
    arrays = planted(classes=2)
    arrays["x"][arrays["client"] == 0] += [-4, 4, 0, 0, 0, 0]
    assert found(diagnosed(arrays)) == ["feature"]


def test_labels_that_the_features_cannot_explain_flag_no_site(rng):
    arrays = planted(sites=3, rows=40, classes=2, width=200)
    assert found(diagnosed(arrays | {"y": rng.permutation(arrays["y"])})) == []


@pytest.fixture(scope="module")
def digits():
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return {"x": (bunch.images[:, None] / 16).astype(np.float32), "y": bunch.target}


@pytest.mark.parametrize(
    ("partition", "kind"),
    [
        ("dirichlet:0.5", "label"),
        ("dirichlet:0.1", "label"),
        ("classes:2", "label"),
        ("noise:0.1", "feature"),
        ("rotated:2", "feature"),
        ("quantity:0.5", "quantity"),
        ("swapped:3", "meaning"),
    ],
)
def test_the_planted_kind_is_named(partition, kind, digits):
    with federation(digits, partition=partition) as fed:
        names = found(skews_of(fed))
    assert names in ([kind], ["label", "quantity"] if kind == "label" else None)


def test_two_camps_are_found_under_label_skew(digits):
    summary = diagnosed(digits, partition="dirichlet:0.5+swapped:2")
    assert summary.groups["meaning"] == [list("01234"), list("56789")]


def test_sites_with_no_class_in_common_get_a_note(digits):
    assert "only one site holds" in diagnosed(digits, partition="classes:1").notes[0]


def test_groups_need_a_clear_gap(rng):
    points = rng.normal(size=(12, 20))
    shifted = points + 3 * np.eye(3).repeat(4, 0) @ rng.normal(size=(3, 20))
    noise, clear = (np.linalg.norm(p[:, None] - p, axis=2) for p in (points, shifted))
    assert groups_of(noise) == []
    assert groups_of(clear) == np.arange(12).reshape(3, 4).tolist()
    assert groups_of(np.zeros((4, 4))) == []


def test_the_guide_has_known_methods_and_the_references_under_every_finding():
    for setting in SETTING_FOR.values():
        measured = {row.method for row in guide() if row.setting == setting}
        assert {"fedavg", BY_ROWS, "auto"} < measured <= {*METHODS, BY_ROWS}


def test_at_most_a_tenth_of_the_guides_rates_lie_at_an_edge():
    lines = files("unskew.skew.diagnosis").joinpath("guide.csv").read_text().splitlines()
    tuned = [row for row in csv.DictReader(lines) if row["tuned"]]
    inside = [
        any(f"{row['tuned']}={rate}" in row["param"].split() for rate in row["tried"].split()[1:-1])
        for row in tuned
    ]
    assert np.mean(inside) >= 0.9


def test_leaders_are_chosen_on_validation_rows_and_a_dear_one_must_earn_it():
    def row(method, validation, model="shared", trips=30, margin=0.001):
        scores = {"validation": validation, "validation_gain": validation - 0.6}
        scores |= {"validation_margin": margin, "fedavg_gain": -validation, "fedavg_margin": 0}
        return Measured(setting="", method=method, model=model, round_trips=trips, **scores)

    rows = [
        fedavg := row("fedavg", 0.6),
        row("cheap", 0.7),
        row("runner-up", 0.65),
        row("dear", 0.8, trips=1000),
        row("unsteady", 0.9, margin=0.31),
        row("own", 0.75, "personal"),
        row("own and dear", 0.755, "personal", trips=1000),
        row("alone", 0.99, "baseline"),
    ]
    assert [row.method for row in leaders(rows, fedavg, False)] == ["dear", "own", "cheap"]
    assert [row.method for row in leaders(rows, fedavg, True)] == ["own"]
    assert not leaders([fedavg, row("level", 0.605)], fedavg, False)
