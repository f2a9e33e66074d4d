import numpy as np
import pytest

from unskew.analyses.describe.quantiles import pooled_quantiles
from unskew.data.variables import Variable
from unskew.queries.describe.histograms import blurred, coarse_histogram, fine_histogram, origin_of
from unskew.queries.describe.quantiles import fine_grid, own_quantiles

QUARTILES = (0.25, 0.5, 0.75)
RNG = np.random.default_rng(0)


def over_sites(values, fewest=5, origin=0.0):
    parts = np.array_split(values, 4)
    coarse = sum(coarse_histogram(part, origin) for part in parts)
    grid = fine_grid(coarse, QUARTILES, fewest, is_whole=not (values % 1).any(), origin=origin)
    fine = sum(fine_histogram(part, grid) for part in parts)
    found = pooled_quantiles(coarse, grid, fine, QUARTILES, fewest)
    assert found == own_quantiles(values, QUARTILES, fewest, origin)
    return found


@pytest.mark.parametrize(
    "values",
    [
        RNG.integers(18, 104, 58),
        RNG.integers(-300, 40, 203),
        RNG.integers(2011, 2020, 30),
        RNG.integers(18_000, 20_500, 402),  # dates
        RNG.poisson(0.6, 90),
        RNG.normal(7.4, 0.05, 101).round(2),
    ],
)
def test_quartiles_of_whole_or_short_numbers_are_exact(values):
    found = [quantile.value for quantile in over_sites(values.astype(float))]
    assert found == pytest.approx(np.quantile(values, QUARTILES), abs=1e-12)


@pytest.mark.parametrize("scale", [1e-11, 1, -1, 1e18])
@pytest.mark.parametrize("values", [RNG.lognormal(0, 4, 500), RNG.normal(100, 15, 77)])
def test_other_quartiles_are_rounded_to_their_stated_step(values, scale):
    truths = np.quantile(values * scale, QUARTILES)
    for (value, step), truth in zip(over_sites(values * scale), truths, strict=True):
        assert 0 < abs(value - truth) <= step / 2 <= abs(truth) / 190


def test_a_known_centre_resolves_values_whose_leading_digits_are_alike():
    values = 1e9 + RNG.normal(0, 3, 300)
    origin = origin_of(Variable("x", "number", centre=1e9 + 4, spread=20))
    found = [quantile.value for quantile in over_sites(values, origin=origin)]
    assert found == pytest.approx(np.quantile(values, QUARTILES), abs=0.01)


@pytest.mark.parametrize(("rows", "given"), [(8, 0), (9, 1), (16, 1), (17, 3)])
def test_a_quantile_has_five_values_on_each_side(rows, given):
    assert sum(found is not None for found in over_sites(np.arange(float(rows)))) == given


def test_blurred_values_are_shared_by_five_people():
    values = np.append(RNG.lognormal(size=200), [np.nan, *[1.0] * 9])
    for people in (None, np.arange(210) // 3):
        result = blurred(values, people, 5, cuts=[2.0])
        who = np.arange(210) if people is None else people
        assert min(len(set(who[result == value])) for value in set(result[:200])) >= 5
        assert (result <= 2).sum() == (values <= 2).sum()
        assert np.isnan(result).sum() == 1
    assert np.isnan(blurred(values[:4], None, 5)).all()
