import numpy as np
import pandas as pd
import pytest

from tests.analyses.describe.described import described, row_of
from tests.helpers import REAL_DATA, needed


def patients(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": np.repeat(list("abc"), rows // 3),
            "arm": rng.choice(["control", "treated"], rows),
            "age": rng.integers(30, 95, rows),
            "load": rng.lognormal(40, 2, rows),
            "change": rng.normal(-3, 1, rows),
            "smoker": rng.integers(0, 2, rows),
            "stage": rng.choice(["I", "II", "III"], rows),
        }
    )
    frame.loc[::5, ["change", "stage"]] = None
    return frame


def assert_as_pandas(found, frame, by):
    """Compare every figure that is shown."""
    parts = {"all": frame, **dict(iter(frame.groupby(by)))}
    assert {g.name: g.size for g in found.groups} == {k: len(part) for k, part in parts.items()}
    for row in found.rows:
        values = parts[row.group][row.column]
        truths = {"n": (values == row.level).sum() if row.level else values.count()}
        truths["missing"] = values.isna().sum()
        if row.level:
            truths["share"] = truths["n"] / max(values.count(), 1)
        else:
            truths |= {"mean": values.mean(), "sd": values.std()}
        for name, truth in truths.items():
            assert getattr(row, name) in (None, pytest.approx(truth, rel=1e-12)), row
        for value, probability in ((row.q1, 0.25), (row.median, 0.5), (row.q3, 0.75)):
            assert value is None or abs(value - values.quantile(probability)) <= row.step / 2, row


@pytest.mark.parametrize("by", [None, "arm"])
def test_table_1_is_that_of_the_pooled_rows(by):
    frame = patients()
    found = described(frame, by)
    assert_as_pandas(found, frame, by or "site")
    assert None not in {figure for row in found.rows for figure in (row.n, row.missing)}
    assert None not in {f for r in found.rows if not r.level for f in (r.mean, r.sd, r.q1, r.q3)}
    assert row_of(found, "age").step == 0
    smoker = row_of(found, "smoker")
    assert (smoker.kind, smoker.ones) == ("binary", frame.smoker.sum())
    missing = {m.site: (m.missing, m.share) for m in found.missing_by_site if m.column == "change"}
    assert missing == dict.fromkeys("abc", (16, 0.2))


@pytest.mark.parametrize(("by", "group"), [("site", "b"), ("arm", "treated")])
def test_a_standardised_difference_compares_a_group_with_the_rest(by, group):
    frame = patients()
    found = described(frame, None if by == "site" else by)
    own, rest = frame[frame[by] == group], frame[frame[by] != group]
    spread = np.sqrt((own.change.var() + rest.change.var()) / 2)
    truth = (own.change.mean() - rest.change.mean()) / spread
    assert row_of(found, "change", group).difference == pytest.approx(truth)
    p, q = ((part.stage.dropna() == "II").mean() for part in (own, rest))
    truth = (p - q) / np.sqrt((p * (1 - p) + q * (1 - q)) / 2)
    assert row_of(found, "stage", group, "II").difference == pytest.approx(truth)


def test_everybody_is_exact_on_thirty_sites_with_many_small_cells():
    frame = pd.read_csv(needed(REAL_DATA / "multisite" / "ist-outcome.csv"))
    frame = frame[["site", "age", "conscious", "atrial_fib", "brainstem", "subtype"]]
    found = described(frame)
    assert_as_pandas(found, frame, "site")
    assert all(row.n is not None for row in found.rows if row.group == "all")
    assert 0 < sum(row.n is None for row in found.rows) < len(found.rows) / 2


def test_dates_are_found_to_the_day():
    frame = patients()[["site", "age"]]
    days = pd.Series(np.random.default_rng(1).integers(18_200, 19_700, len(frame)))
    row = row_of(described(frame.assign(seen=pd.to_datetime(days, unit="D").astype(str))), "seen")
    assert (row.kind, row.median, row.step) == ("date", days.median(), 0)
    assert row.mean == pytest.approx(days.mean())


def test_rows_without_a_group_form_their_own_or_join_the_smallest():
    frame = patients()
    sizes = frame.stage.value_counts()
    found = described(frame, "stage")
    assert {g.name: g.size for g in found.groups} == {"all": 240, **sizes, "(missing)": 48}
    frame.loc[frame.stage.isna() & (frame.index > 5), "stage"] = sizes.idxmax()
    found, joined = described(frame, "stage"), f"{sizes.idxmin()} + (missing)"
    stage = frame.stage.fillna(joined).replace(sizes.idxmin(), joined)
    assert_as_pandas(found, frame.assign(stage=stage), "stage")
    assert row_of(found, "age", joined).n == sizes.min() + 2
    assert any(joined in note for note in found.notes)


def test_sites_that_keep_their_results_give_only_everybody():
    found = described(patients(), keeps_results=True)
    assert [group.name for group in found.groups] == ["all"]
    assert not found.missing_by_site
    assert any("keep their own results" in note for note in found.notes)


def test_a_site_without_rows_and_a_group_named_all_do_no_harm():
    frame = patients().replace({"site": {"b": "all"}})
    frame.loc[frame.site == "a", "age"] = 20
    found = described(frame, where="age > 25")
    assert [(g.name, g.size) for g in found.groups] == [
        ("all", 160),
        ("a", 0),
        ("site all", 80),
        ("c", 80),
    ]


@pytest.mark.parametrize("by", [None, "arm"])
def test_without_masks_a_total_that_lacks_a_small_cell_is_blank(by):
    frame = patients()
    frame.loc[:1, "age"] = None
    found = described(frame, by, masks=False)
    age = row_of(found, "age")
    assert (age.n, age.missing, age.step) == (None, None, None)
    assert age.mean == pytest.approx(frame.age.mean(), abs=0.05)
    assert age.median == pytest.approx(frame.age.median(), abs=2)
    assert row_of(found, "stage", level="I").n == (frame.stage == "I").sum()
    assert row_of(found, "change").sd == pytest.approx(frame.change.std())
    assert any("not masked" in note for note in found.notes)


@pytest.mark.parametrize("masks", [True, False])
def test_without_a_limit_nothing_is_withheld(masks):
    frame = patients(12)
    found = described(frame, min_cell=0, masks=masks, categorical=["stage", "arm"])
    assert_as_pandas(found, frame, "site")
    assert all(row.n is not None and (row.level or row.q1 is not None) for row in found.rows)
