"""Rubin's rules, against examples that are worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from unskew.analyses.estimate import results
from unskew.analyses.estimate.assumptions import hazards_notes
from unskew.analyses.estimate.by_site import SiteFits
from unskew.analyses.estimate.imputation import pool_fits, pool_site_estimates
from unskew.analyses.estimate.results import Fitted

# The first coefficient has W = 0.5 and B = 1, so T = 0.5 + 4/3 and λ = 8/11. The second has B = 4.
BETAS = np.array([[1.0, 2.0], [2.0, 0.0], [3.0, -2.0]])


def fits(freedom):
    within = [np.array([[w, 0.1], [0.1, 2.0]]) for w in (0.4, 0.5, 0.6)]
    return [Fitted(b, w, np.full(2, freedom), -1.0) for b, w in zip(BETAS, within, strict=True)]


def test_the_covariance_adds_the_variance_between_imputations():
    pooled = pool_fits(fits(np.inf))
    np.testing.assert_allclose(pooled.beta, [2, 0])
    covariance = 0.1 - 2 * 4 / 3
    np.testing.assert_allclose(pooled.covariance, [[11 / 6, covariance], [covariance, 22 / 3]])
    assert pooled.freedom[0] == pytest.approx(2 / (8 / 11) ** 2)
    assert pooled.missing_information[0] == pytest.approx((8 / 3 + 2 / 6.78125) / (11 / 3))
    assert pooled.log_likelihood is None
    assert "give --impute 135" in pooled.notes[0]  # 1 + (0.8077 / 0.05)² / 2 is 131.5


def test_small_samples_get_the_freedom_of_barnard_and_rubin():
    old, observed = 3.78125, 11 / 13 * 10 * 3 / 11
    assert pool_fits(fits(10)).freedom[0] == pytest.approx(old * observed / (old + observed))


def test_imputations_that_agree_add_nothing():
    pooled = pool_fits([fits(np.inf)[0]] * 3)
    assert pooled.freedom.tolist() == [np.inf] * 2 and not pooled.missing_information.any()
    assert not pooled.notes


def test_tests_are_combined_by_d2_and_the_warning_follows_the_combined_test():
    tests = [{"x": results.Test(d, 2, stats.chi2.sf(d, 2))} for d in (4.0, 9.0, 16.0)]
    pooled = pool_fits(
        [
            replace(fit, proportional_hazards=own, notes=hazards_notes(own), site_sd=sd)
            for fit, own, sd in zip(fits(np.inf), tests, (1, 1, 5), strict=True)
        ]
    )
    test = pooled.proportional_hazards["x"]  # the roots' variance is 1, so r = 4/3
    statistic, denominator = (29 / 6 - 8 / 3) / (7 / 3), 2**-1 * 2 * (7 / 4) ** 2
    assert (test.statistic, test.denominator_freedom) == pytest.approx((statistic, denominator))
    assert test.p == pytest.approx(stats.f.sf(statistic, 2, denominator))
    assert not any("not proportional" in note for note in pooled.notes)
    assert pooled.site_sd == pytest.approx(3)


def test_a_sites_estimate_is_pooled_only_if_every_data_set_gave_it():
    def one(first, second):
        estimates, errors = np.array([[first], [second]]), np.full((2, 1), np.sqrt(0.5))
        return SiteFits("ab", ["x"], np.array([50, 60]), estimates, errors, np.full((2, 1), np.inf))

    pooled = pool_site_estimates([one(1, 1), one(2, np.nan), one(3, 1)])
    np.testing.assert_allclose(pooled.estimates[:, 0], [2, np.nan])
    assert (pooled.errors[0, 0] ** 2, pooled.freedom[0, 0]) == pytest.approx((11 / 6, 3.78125))
