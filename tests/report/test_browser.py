import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.helpers import needed
from tests.report.crowd import write_crowd
from unskew.report.pages import publish

pytestmark = pytest.mark.slow

METHODS = ["local", "pooled", "fedavg", *(f"method-number-{n}" for n in range(22))]
AWKWARD = ["<script>x</script>", "$\\frac$ & co", "a site with a very long name " * 4, "b", "c"]


def laid_out(report, width):
    browser = needed(Path(shutil.which("chromium") or "/usr/bin/chromium"))
    script = Path(__file__).with_name("measure.js").read_text()
    copy = report.with_name("measured.html")
    copy.write_text(report.read_text("utf-8") + f"<script>{script}</script>", "utf-8")
    flags = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={report.parent / 'profile'}",
        f"--window-size={width},900",
    ]
    page = subprocess.check_output(
        [browser, *flags, "--dump-dom", copy.as_uri()], timeout=200, stderr=subprocess.DEVNULL
    )
    return json.loads(unquote(re.search(rb"<title>(.*?)</title>", page)[1]))


@pytest.mark.report
@pytest.mark.parametrize(
    ("methods", "sites", "width", "figures"),
    [(METHODS, [f"site {n}" for n in range(1000)], 1200, 6), (METHODS[:5], AWKWARD, 500, 4)],
    ids=["25 methods and 1,000 sites", "awkward names on a phone"],
)
def test_the_page_is_readable_in_a_browser(methods, sites, width, figures, tmp_path):
    write_crowd(tmp_path, methods, sites)
    publish(tmp_path)
    seen = laid_out(tmp_path / "report.html", width)
    assert len(seen["figureHeights"]) == figures
    assert all(100 < height < 900 for height in seen["figureHeights"])
    assert (seen["collisions"], seen["clipped"], seen["overflow"]) == ([], [], 0)
    assert (seen["fetched"], seen["scripts"]) == ([], 0)
    assert seen["conclusionEnds"] < 600 and seen["height"] < 7000
    assert {*methods, *sites} <= set(seen["rowNames"])
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
