import itertools

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from tests.analyses.describe.described import described
from tests.helpers import REAL_DATA, needed
from unskew.core.errors import InputError


def survival_of(frame, by=None, times=(), **options):
    frame = frame[["site", "time", "event", *filter(None, [by])]]
    return described(frame, by, times, "time", "event", **options).survival


def kaplan_meier(frame, times):
    curve = SurvfuncRight(frame.time, frame.event)
    return np.append(1, curve.surv_prob)[np.searchsorted(curve.surv_times, times, "right")]


def assert_near_kaplan_meier(survival, frame, by, tolerance=0.005):
    for curve in survival.curves:
        rows = frame if curve.group == "all" else frame[frame[by] == curve.group]
        points = [p for p in (*curve.steps[1:], *curve.at_times) if p.survival is not None]
        truths = kaplan_meier(rows, [point.time for point in points])
        assert [point.survival for point in points] == pytest.approx(truths, abs=tolerance)


def trial(rows, seed=0, censoring=0.5):
    rng = np.random.default_rng(seed)
    arm = rng.choice(["x", "y", "z"], rows)
    death, lost = rng.exponential(np.where(arm == "x", 1, 1.4)), rng.exponential(censoring, rows)
    return pd.DataFrame({"site": np.resize(list("abc"), rows), "arm": arm}).assign(
        time=np.minimum(death, lost), event=(death <= lost).astype(int)
    )


@pytest.fixture(scope="module")
def stroke():
    return pd.read_csv(needed(REAL_DATA / "multisite" / "ist-survival.csv"))


@pytest.mark.parametrize(("masks", "tolerance"), [(True, 1e-6), (False, 0.005)])
def test_the_stroke_trial_has_the_values_of_r(stroke, masks, tolerance):
    found = survival_of(stroke, "rx_aspirin", [14, 90, 180], masks=masks)
    curves = {curve.group: curve for curve in found.curves}
    references = {"N": [0.906173, 0.813458, 0.775735], "Y": [0.910043, 0.819741, 0.786253]}
    for arm, reference in references.items():
        assert [p.survival for p in curves[arm].at_times] == pytest.approx(reference, abs=tolerance)
    assert found.log_rank.statistic == pytest.approx(2.757283, abs=1e-6)
    assert_near_kaplan_meier(found, stroke, "rx_aspirin", tolerance)
    if masks:
        at_risk = [(stroke.time >= day).sum() for day in found.times]
        assert [point.at_risk for point in curves["all"].at_times] == at_risk
        days, steps = np.arange(181), curves["all"].steps
        drawn = [next(p.survival for p in steps[::-1] if p.time <= day) for day in days]
        assert drawn == pytest.approx(kaplan_meier(stroke, days), abs=0.005)


def test_each_site_with_enough_events_has_a_curve():
    frame = pd.read_csv(needed(REAL_DATA / "multisite" / "tcga-glioma.csv"))
    found = survival_of(frame)
    assert_near_kaplan_meier(found, frame, "site", 0.001)
    assert len(found.curves) > 6
    assert (found.times, found.log_rank) == ((0, 1000, 2000, 3000), None)
    assert found.curves[0].median == SurvfuncRight(frame.time, frame.event).quantile(0.5)


@pytest.mark.parametrize("months", [None, 12, 7])
def test_heavy_early_censoring_with_exact_or_tied_times(months):
    frame = trial(1500)
    if months:
        frame["time"] = np.ceil(frame.time * months) / months
    found = survival_of(frame, "arm", [0.123, 0.5, 0.9])
    assert_near_kaplan_meier(found, frame, "arm", 0.001)
    assert [len(curve.at_times) for curve in found.curves] == [3] * 4
    assert all(point.survival for curve in found.curves for point in curve.at_times)
    statistic, p = survdiff(frame.time, frame.event, frame.arm, strata=frame.site.values)
    test = found.log_rank
    assert (test.statistic, test.freedom, test.p) == pytest.approx((statistic, 2, p))


def test_the_interval_is_greenwoods_on_the_log_log_scale():
    frame = trial(400, censoring=3).round({"time": 1})
    point = survival_of(frame, times=[1]).curves[0].at_times[0]
    truth = SurvfuncRight(frame.time, frame.event).summary().loc[1.0]
    s, error = truth["Surv prob"], truth["Surv prob SE"]
    limits = s ** np.exp(np.array([1, -1]) * 1.959964 * error / (s * -np.log(s)))
    assert (point.at_risk, point.low, point.high) == pytest.approx((truth["num at risk"], *limits))


@pytest.mark.parametrize(("by", "arms"), [("arm", "xy"), ("arm", "xyz"), (None, "xyz")])
def test_no_few_events_or_people_follow_from_the_curves(by, arms):
    frame = trial(260, seed=len(arms), censoring=4)
    frame = frame[frame.arm.isin(list(arms))]
    found = survival_of(frame, by, [0.01, 0.5, 0.52, 1, 2, 3, 9])
    everybody, *groups = found.curves
    assert groups
    steps = {curve.group: {point.time for point in curve.steps} for curve in found.curves}
    at_risk = {c.group: {p.time for p in c.at_times if p.at_risk is not None} for c in found.curves}
    events, labels = frame.event == 1, frame[by or "site"]
    for shown, counted, side in ((steps, events, "right"), (at_risk, events | True, "left")):
        for start, stop in itertools.combinations(sorted(set().union(*shown.values())), 2):
            between = labels[counted & frame.time.between(start, stop, side)]
            known = [c.group for c in groups if {start, stop} <= shown[c.group]]
            counts = [len(between), (~between.isin(known)).sum(), *map(list(between).count, known)]
            assert not any(0 < count < 5 for count in counts)
    assert (frame.time >= max(steps[everybody.group] - {9})).sum() >= 5
    assert not any(0 < (p.at_risk or 0) < 5 for curve in found.curves for p in curve.at_times)


def test_a_few_censorings_do_not_follow_from_the_numbers_at_risk():
    frame = trial(300, censoring=1e9)
    frame.loc[frame.time.nsmallest(2).index, "event"] = 0
    curve = survival_of(frame, times=[0.5]).curves[0]
    assert curve.at_times[0].survival is not None
    assert curve.at_times[0].at_risk is curve.events is None


@pytest.mark.parametrize(("lacking", "told"), [(2, None), (12, 12)])
def test_rows_without_a_time_or_an_event_are_left_out(lacking, told):
    frame = trial(300)
    frame.loc[: lacking // 2 - 1, "time"] = frame.loc[300 - lacking // 2 :, "event"] = np.nan
    found = survival_of(frame, "arm", [0.3])
    assert (found.left_out, found.curves[0].n) == (told, told and 300 - told)
    assert_near_kaplan_meier(found, frame.dropna(), "arm")


def test_a_few_events_give_no_curve_and_none_a_flat_one():
    frame = trial(90).assign(event=0)
    assert survival_of(frame, "arm", [0.2]).curves[0].at_times[0].survival == 1
    frame.loc[:2, "event"] = 1
    found = survival_of(frame, "arm")
    assert (found.curves, found.log_rank) == ([], None)


def test_impossible_times_are_named():
    with pytest.raises(InputError, match="--times"):
        survival_of(trial(30), times=[-1])
    with pytest.raises(InputError, match="'time'.*negative"):
        survival_of(trial(30).assign(time=lambda rows: rows.time - 0.1))


def test_without_masks_an_estimate_that_blurring_may_have_moved_far_is_blank():
    frame = pd.DataFrame({"site": "a", "time": np.arange(1.0, 41), "event": np.arange(40) < 30})
    found = survival_of(frame.astype({"event": int}), times=[3, 20], masks=False)
    assert [point.survival for point in found.curves[0].at_times] == [None, pytest.approx(0.5)]


@pytest.mark.parametrize(("last_event", "is_withheld"), [(0, False), (1, True)])
def test_a_median_among_the_last_few_is_withheld_and_not_unreached(last_event, is_withheld):
    frame = pd.DataFrame({"site": "a", "time": np.arange(1.0, 41), "event": 0})
    frame.loc[:9, "event"], frame.loc[38, "event"] = 1, last_event
    curve = survival_of(frame).curves[0]
    assert (curve.median, curve.medians_withheld[0]) == (None, is_withheld)
