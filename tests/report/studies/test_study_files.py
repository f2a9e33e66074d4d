import csv
import json
import re
from dataclasses import replace
from urllib.parse import unquote

import pytest

import unskew
from tests.report.studies.made_up import (
    RECORD,
    SITES,
    VARIABLES,
    description_of,
    estimates_of,
    patients,
    with_fit,
    with_sites,
)
from tests.report.test_browser import laid_out
from unskew.analyses.flow import FlowChart, FlowStep
from unskew.api.study_results import write_analyses
from unskew.data.variables import Variable
from unskew.report.canvas import STYLE
from unskew.report.studies import publish

AWKWARD = "=<script>$\\frac$ & 5% | *x*"


@pytest.fixture(autouse=True)
def _quick_fonts(monkeypatch):
    """Embedding TrueType fonts takes most of a figure's time."""
    monkeypatch.setitem(STYLE, "pdf.fonttype", 3)


def lines_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_the_files_have_their_fixed_columns_and_full_precision(tmp_path, monkeypatch):
    written, write_json = [], publish.write_json
    monkeypatch.setattr(
        publish, "write_json", lambda *a: (written.extend(tmp_path.iterdir()), write_json(*a))
    )
    variables = (*VARIABLES, Variable("term", "number"))
    formula = "died ~ term + C(sex, Treatment('M'))"
    estimates = estimates_of(formula, [-1 / 3, 0], [0.5, float("nan")], variables=variables)
    write_analyses(tmp_path, description_of(), with_sites(estimates, SITES), RECORD)
    names = ["term", "C(sex, Treatment('M'))[T.F]"]
    header, first, second = lines_of(tmp_path / "coefficients.csv")
    assert header[:6] == ["term", "estimate", "se", "low", "high", "p"]
    assert first[:3] == ["term", repr(-1 / 3), "0.5"] and second[:6] == [names[1], "0.0", *[""] * 4]
    assert lines_of(tmp_path / "covariance.csv")[:2] == [["term", *names], ["term", "0.25", "0.0"]]
    header, *rows = (line[:10] for line in lines_of(tmp_path / "table1.csv"))
    assert ",".join(header) == "column,level,group,n,missing,mean,sd,median,q1,q3"
    assert rows[0][:6] == ["age", "", "all", "90", "10", "-61.234"]
    assert rows[3] == ["age", "", "west", *[""] * 7] and rows[4][:4] == ["stage", "-1", "all", "75"]
    assert lines_of(tmp_path / "survival.csv")[:3] == [
        ["group", "time", "at_risk", "survival", "low", "high"],
        ["all", "14", "95", "0.9", "0.85", "0.93"],
        ["all", "90", "", "0.8", "0.7", "0.87"],
    ]
    assert {*tmp_path.iterdir()} - {*written} == {tmp_path / "summary.json"}
    summary = json.loads((tmp_path / "summary.json").read_text("utf-8"), parse_constant=pytest.fail)
    expected = {"kind": "estimate", "n": 300, "log_likelihood": -150, "site_sd": None}
    assert expected.items() <= summary.items() and summary["cost"]["round_trips"] == 4
    assert summary["heterogeneity"]["term"]["i2"] == 50 and summary["log_rank"]["p"] == 0.252
    assert summary["methods"] + "\n" == (tmp_path / "methods.txt").read_text("utf-8")


@pytest.mark.parametrize("files", [1, 12])
def test_no_file_tells_how_many_rows_were_held_if_only_a_few_were_left_out(files, tmp_path):
    rows = patients().head(24 * files + 1).assign(site="a")
    rows.loc[0, "age"] = None
    paths = [tmp_path / f"{number}.csv" for number in range(files)]
    for number, path in enumerate(paths):
        rows[number::files].to_csv(path, index=False)
    data = list(map(str, paths))
    result = unskew.estimate("y ~ age", data=data, site="site", out=tmp_path / "out", quiet=True)
    assert result.nobs == 24 * files and "How the data was read" in result.report.read_text("utf-8")
    for path in result.folder.glob("*.*"):
        assert not re.search(
            rf"(?<![\w./-])(25|{len(rows)})(?![\w./%])", path.read_text("utf-8")
        ), path


@pytest.mark.report
def test_users_text_stays_text_in_every_file_and_each_link_leads_to_one(tmp_path):
    sites = [AWKWARD, "_b", "c"]
    variables = (*VARIABLES, Variable("kind", "category", ("a", AWKWARD)))
    estimates = with_sites(estimates_of("died ~ kind", [1], [1], variables=variables), sites)
    flow = FlowChart(None, [FlowStep([AWKWARD], [AWKWARD], None)], 300, 300)
    estimates = replace(estimates, flow=flow, notes=[AWKWARD])
    record = replace(RECORD, sites=sites, reading=AWKWARD)
    write_analyses(tmp_path, description_of(sites, AWKWARD, AWKWARD), estimates, record)
    texts = {
        path: path.read_text("utf-8")
        for path in tmp_path.rglob("*.*")
        if path.suffix in (".html", ".svg", ".md", ".tex")
    }
    as_text = {
        ".html": "=&lt;script&gt;$\\frac$ &amp; 5% | *x*",
        ".svg": "=&lt;script&gt;$\\frac$",
        ".md": r"=&lt;script\>\$\\frac\$ &amp; 5% \| \*x\*",
        ".tex": r"=$<$script$>$\$\textbackslash{}frac\$ \& 5\% $|$ {*}x{*}",
    }
    assert len(texts) == 17
    for path, text in texts.items():
        assert as_text[path.suffix] in text and "<script" not in text, path
        assert path.suffix != ".tex" or text.isascii(), path
    cells = [cell for path in tmp_path.glob("*.csv") for line in lines_of(path) for cell in line]
    assert f"'{AWKWARD}" in cells and not any(cell.startswith("=") for cell in cells)
    links = set(map(unquote, re.findall(r'<a href="(.*?)"', texts[tmp_path / "report.html"])))
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert links - {"config.toml", "privacy.md"} == files - {"report.html"}


@pytest.mark.slow
@pytest.mark.report
def test_the_page_of_thirty_sites_is_readable_in_a_browser(tmp_path):
    sites = [f"The university hospital number {n}" for n in range(30)]
    spline = "cr(dose, knots=[0], lower_bound=-2, upper_bound=2)"
    estimates = estimates_of(f"died ~ age + {spline}", [0.0004, 1, 2], [0.0001, 0.2, 0.2])
    estimates = with_sites(with_fit(estimates, log_likelihood=None), sites)
    write_analyses(tmp_path, description_of(sites), estimates, replace(RECORD, sites=sites))
    seen = laid_out(tmp_path / "report.html", 1000)
    assert len(seen["figureHeights"]) == 5
    assert (seen["collisions"], seen["clipped"], seen["overflow"]) == ([], [], 0)
    assert (seen["fetched"], seen["scripts"]) == ([], 0)
