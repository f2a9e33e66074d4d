import numpy as np
import pandas as pd
import pytest

from tests.privacy.in_process import Study
from unskew.core.tree import leaves_of
from unskew.queries.describe.by_site import SITE_COLUMN
from unskew.queries.describe.survival import LIFE_TABLES
from unskew.queries.describe.table import TABLE_COUNTS, TABLE_HISTOGRAMS

PLANTED = 48213.77


@pytest.mark.parametrize(
    ("names", "by"), [("abc", None), ("abc", "arm"), ("ab", None), ("ab", "arm")]
)
def test_real_sites_send_no_small_count_in_the_clear(tmp_path, names, by):
    rng, parts = np.random.default_rng(0), []
    for name in names:
        part = pd.DataFrame(
            {
                "arm": np.resize(["x", "y"], 120),
                "weight": rng.normal(70, 9, 120),
                "stage": rng.choice(["I", "II", "III"], 120),
                "load": np.nan,
                "time": rng.exponential(300, 120).round(),
                "event": rng.integers(0, 2, 120),
            }
        )
        part.loc[: 0 if name == "a" else 59, "load"] = PLANTED if name == "a" else part.weight
        part.loc[: 1 if name == "a" else 19, "stage"] = None
        part.to_csv(tmp_path / f"{name}-rows.csv", index=False)
        parts.append(part)
    study = Study(tmp_path, [40] * len(names), names, [tmp_path / f"{n}-rows.csv" for n in names])
    study.serve(describe=True, time="time", event="event", **({"by": by} if by else {}))
    table = pd.read_csv(tmp_path / "out" / "table1.csv").set_index(["column", "group"])
    weight, truth = table.loc["weight"].loc["all"], pd.concat(parts).weight
    assert (weight["mean"], weight["sd"]) == pytest.approx((truth.mean(), truth.std()))
    assert weight["median"] == pytest.approx(truth.median(), abs=0.005 if "c" in names else 0.5)
    assert set(pd.read_csv(tmp_path / "out" / "survival.csv").group) == {
        "all",
        *("xy" if by else names),
    }

    counts = [column.rows for column in study.sent(SITE_COLUMN)] + study.sent(TABLE_HISTOGRAMS)
    counts += [part for told in study.sent(TABLE_COUNTS) for part in (told.rows, told.coarse)]
    counts += [told.tables for told in study.sent(LIFE_TABLES)]
    assert len(counts) == (3 if "c" in names else 10)
    assert not any(((part > 0) & (part < 5)).any() for part in counts)
    clear = leaves_of([getattr(entry.answer, "clear", {}) for entry in study.log])
    assert not any(np.isclose(a, PLANTED).any() for a in clear if isinstance(a, np.ndarray))
