from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import unskew
from tests.helpers import clients
from unskew.cli.main import app
from unskew.report.tables import TextTable

TABLE = TextTable(
    "Scores", ["site", "gain"], [["[a]_b & c|d", "−1.5% ± 2"], ["x\ny\\", "–"]], best={(0, 1)}
)


def test_markdown_keeps_names_as_text():
    assert TABLE.markdown().splitlines()[2:] == [
        "| site | gain |",
        "| :-- | --: |",
        r"| \[a\]\_b &amp; c\|d | **−1.5% ± 2** |",
        r"| x y\\ | – |",
    ]


def test_latex_keeps_names_as_text():
    assert TABLE.latex().splitlines()[9:11] == [
        r"{[}a{]}\_b \& c$|$d & \textbf{$-$1.5\% $\pm$ 2} \\",
        r"x y\textbackslash{} & -- \\",
    ]


def test_a_comparison_ends_in_a_papers_table_and_figures(tmp_path):
    result = unskew.compare(
        data=clients([30, 30], shape=(4,)),
        methods="fedavg,fedprox",
        partition=["iid", "natural"],
        clients=2,
        seeds="0,1",
        rounds=1,
        out=tmp_path / "study",
        quiet=True,
        workers=1,
    )
    scores = result.to_frame().query("method == 'fedprox' and partition == 'natural'").accuracy
    cell = rf"{100 * scores.mean():.1f}\% $\pm$ {100 * scores.std():.1f}"
    latex = (result.folder / "tables.tex").read_text()
    assert latex == result.to_latex() and r"method & iid & natural \\" in latex and cell in latex

    done = CliRunner().invoke(app, ["export", str(result.folder)])
    assert done.exit_code == 0 and cell in (result.folder / "export/overview.tex").read_text()
    assert (result.folder / "export/accuracy_iid.pdf").read_bytes().startswith(b"%PDF")
    files = {file.name: file for file in result.runs[0].export(tmp_path / "mine", "svg")}
    assert "test accuracy" in "".join(ElementTree.parse(files["accuracy.svg"]).getroot().itertext())
    with pytest.raises(unskew.InputError, match="other files"):
        result.export(tmp_path / "mine")
    with pytest.raises(unskew.InputError, match="Choose from: pdf, svg"):
        result.export(figures="bmp")
