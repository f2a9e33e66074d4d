"""Planted people, and attempts to solve for what is withheld."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from tests.analyses.describe.described import described, row_of
from unskew.queries.describe.suppression import Limit, hidden_in_line, hidden_in_table

LIMIT = Limit(5, 5)


def with_totals(cells):
    """Put the groups' sizes in the first line, and everybody in the first column."""
    cells = np.vstack([cells.sum(0), cells])
    return np.column_stack([cells.sum(1), cells])


def assert_no_small_count_follows(truth, is_shown):
    """Neither a small count nor a small sum of blanks may follow from what is shown.

    The reader knows that a level which shows its zeros has none among its blanks.
    """
    lines, groups = truth.shape
    sums = np.vstack(
        [
            np.kron(np.eye(lines), [-1] + [1] * (groups - 1)),
            np.kron([-1] + [1] * (lines - 1), np.eye(groups)),
        ]
    )
    assert not ((truth > 0) & (truth < 5) & is_shown).any()
    for table, shown in ((truth, is_shown), (truth.T, is_shown.T)):
        blank = (table * ~shown)[shown[:, 0]].sum(1)
        assert not ((blank > 0) & (blank < 5)).any()
    shows_its_zeros = ((truth == 0).any(1) & (is_shown | (truth > 0)).all(1))[:, None]
    bounds = (
        np.where(is_shown, truth, [shows_its_zeros & (truth > 0), truth + 100]).reshape(2, -1).T
    )
    for cell in np.flatnonzero((truth > 0) & (truth < 5)):
        aim = np.eye(truth.size)[cell]
        ends = (
            linprog(way * aim, A_eq=sums, b_eq=0 * sums[:, 0], bounds=bounds) for way in (-1, 1)
        )
        assert any(abs(end.x[cell] - truth.flat[cell]) > 0.99 for end in ends)


def random_cells(rng):
    shape = rng.integers(2, 5), rng.integers(2, 6)
    kinds = rng.choice(3, shape, p=rng.dirichlet([1, 1, 2]))
    return np.choose(
        kinds, [0, rng.integers(1, rng.choice([2, 5]), shape), rng.integers(5, 30, shape)]
    )


def shown_in(cells):
    classes, totals, sizes = LIMIT.classes(cells), cells.sum(1), cells.sum(0)
    no_total, no_size = (hidden_in_line(n, LIMIT.classes(n), n, LIMIT) for n in (totals, sizes))
    hidden = hidden_in_table(classes, totals, no_total, no_size, np.outer(totals, sizes), LIMIT)
    return ~np.column_stack([np.append(False, no_total), np.vstack([no_size, hidden])])


def test_no_small_cell_of_a_random_table_can_be_solved_for():
    rng = np.random.default_rng(0)
    tables = [random_cells(rng) for _ in range(50)]
    tables += [np.array([[1] * 5 + [0], [9] * 6]), np.array([[100, 0], [2, 100]])]
    tables += [np.array([[2, 19, 1], [3, 0, 3]])]
    for cells in tables:
        if cells.sum() >= 5:
            assert_no_small_count_follows(with_totals(cells), shown_in(cells))


def test_the_attack_finds_a_cell_that_has_a_complement_in_both_directions():
    cells = np.kron(np.eye(2, dtype=int), np.full((2, 2), 10))
    cells[0, 2] = 2
    truth, is_shown = with_totals(cells), np.pad(cells == 0, (1, 0), constant_values=True)
    with pytest.raises(AssertionError):
        assert_no_small_count_follows(truth, is_shown)


@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize("by", [None, "arm"])
def test_no_small_count_follows_from_a_description(by, masks):
    rng = np.random.default_rng(2)
    sites = np.repeat(list("abcde"), [60, 45, 30, 24, 3 if masks else 12])
    frame = pd.DataFrame({"site": sites, "arm": np.resize(["x", "y", "z"], len(sites))})
    for column in range(3):
        chances = np.array([0.55, 0.3, 0.12 / (1 + column), 0.03 * (1 + column)])
        frame[f"c{column}"] = rng.choice(
            ["A", "B", "C", None], len(sites), p=chances / chances.sum()
        )
        frame[f"n{column}"] = np.where(rng.random(len(sites)) < 0.02 + 0.05 * column, np.nan, 7.5)
    found = described(frame, by, masks=masks, categorical=["c0", "c1", "c2"])
    names = [group.name for group in found.groups]
    parts = [frame[frame[by or "site"] == name] for name in names[1:]]
    for column in frame.columns[2:]:
        levels = list(dict.fromkeys(row.level for row in found.rows if row.column == column))
        values = frame[column].map(lambda v, named=levels: v if v in named else named[-1], "ignore")
        cells = [[(values[part.index] == level).sum() for part in parts] for level in levels]
        cells.append([part[column].isna().sum() for part in parts])
        rows = [[row_of(found, column, name, level) for name in names] for level in levels]
        told = [[g.size for g in found.groups], *([r.n for r in line] for line in rows)]
        told = np.array([*told, [row.missing for row in rows[0]]], float)
        truth = with_totals(np.array(cells))
        assert (np.isnan(told) | (told == truth)).all()
        assert_no_small_count_follows(truth, ~np.isnan(told))
        assert all(r.share is None for line in rows for r in line if None in (r.n, r.missing))
        by_site = np.array([m.missing for m in found.missing_by_site if m.column == column], float)
        unexplained = told[-1, 0] - np.nansum(by_site)
        assert not any(0 < count < 5 for count in (*by_site, unexplained))
        assert np.isnan(by_site).any() or not np.isnan(told[-1, 0])


def three_sites(**columns):
    return pd.DataFrame({"site": np.repeat(list("abc"), 40), "x": np.arange(120.0) % 17, **columns})


def means(found, column):
    return {row.group: row.mean for row in found.rows if row.column == column}


@pytest.mark.parametrize(("usual", "planted"), [(0, 1), (2015, 2017), (0, 48213.77)])
@pytest.mark.parametrize("masks", [True, False])
def test_no_mean_gives_back_the_few_who_differ(usual, planted, masks):
    values = np.full(120, float(usual))
    values[:2] = planted
    found = described(three_sites(y=values), masks=masks)
    assert means(found, "y")["all"] is means(found, "y")["a"] is None
    assert row_of(found, "y").sd is row_of(found, "y").ones is None


def test_a_site_whose_mean_is_withheld_is_not_everybody_less_the_others():
    ones = np.tile(np.arange(40), 3) < np.repeat([2, 10, 20], 40)
    told = means(described(three_sites(y=ones.astype(int))), "y")
    assert told["all"] == pytest.approx(32 / 120)
    assert told["a"] is None
    assert [told["b"], told["c"]].count(None) == 1


def test_a_tiny_site_hides_behind_the_next_smallest():
    frame = three_sites().iloc[38:110]
    found = described(frame)
    assert {g.name: g.size for g in found.groups} == {"all": 72, "a": None, "b": 40, "c": None}
    assert [name for name, mean in means(found, "x").items() if mean is None] == ["a", "c"]
    assert row_of(found, "x").mean == pytest.approx(frame.x.mean())


def test_thresholds_count_people_and_not_their_visits():
    frame = three_sites(person=np.arange(120) // 5)
    frame["rare"] = np.where(frame.person < 2, "yes", np.where(frame.person % 2, "odd", "even"))
    frame["dose"] = np.where(frame.person < 2, frame.x + 1, 0)
    frame["seen"] = frame.x.where(frame.person != 9)
    found = described(frame, group="person")
    assert 10 not in {row.n for row in found.rows}
    assert row_of(found, "dose").mean is row_of(found, "seen").missing is None
    assert row_of(found, "x").mean == pytest.approx(frame.x.mean())
    assert any("independent" in note for note in found.notes)
