"""The manual's `sh` and `python` blocks run as they stand, and its links and lists are true."""

import os
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

import unskew
from tests.helpers import REAL_DATA, needed
from tests.processes import FORKS, PATIENCE_SECONDS, free_port, run_python
from unskew.methods.catalogue import METHODS
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Route
from unskew.queries.catalogue import RELEASES

ROOT = Path(__file__).parents[1]
TOP_PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES = [*TOP_PAGES, *sorted((ROOT / "docs").rglob("*.md"))]
SHELL, QUOTED = re.compile("[&|<>$*;]"), re.compile("'[^']*'")
STATEMENT = re.compile(r"^(cat > (\S+) <<'END'\n(.*?)^END$|[^\n]+)", re.MULTILINE | re.DOTALL)
CARRYING = re.compile(r"while (.+); \[ \$\? = 75 \]; do\n(.+)\ndone\n", re.DOTALL)
DATA_OF = {"survival-study": "tcga-brca/tcga-brca.csv"}  # what a page has its reader fetch


def check_hospitals(folder):
    names = "city", "coast", "valley"
    rows = pd.concat({name: pd.read_csv(folder / name / "patients.csv") for name in names})
    rows = rows[rows.age < 999].replace({"sex": {"female": "F", "male": "M"}})
    strata, formula = rows.index.get_level_values(0), "days ~ call + age + sex + systolic"
    pooled = PHReg.from_formula(formula, rows, rows.readmitted, strata=strata, ties="efron").fit()
    paper = pd.read_csv(folder / "paper/coefficients.csv", index_col="term")
    assert paper.estimate[pooled.model.exog_names].tolist() == pytest.approx(
        pooled.params, abs=1e-5
    )
    assert len(list((folder / "city/state").glob("studies/*/answers/*"))) == 6
    assert unskew.read(folder / "model").test.auc > 0.65
    assert len(pd.read_csv(folder / "valley/risks.csv")) == 5


def check_ablation(folder):
    table = (folder / "ablation/tables.tex").read_text()
    assert all(re.search(f"(?m)^{row} &", table) for row in ("FedAvg", "clip", "stretch", "both"))


CHECK_OF = {"hospitals": check_hospitals, "ablation": check_ablation}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


class Step(NamedTuple):
    python: str
    wait: bool = True
    status: int = 0


def steps_of(language, code):
    """Turn a block into steps in Python, since each new interpreter would cost seconds."""
    if language == "python":
        yield Step(code)
        return
    for line, name, text in STATEMENT.findall(code.replace("\\\n", " ")):
        command = line.removesuffix(" &")
        if name:
            yield Step(f"import pathlib; pathlib.Path({name!r}).write_text({text!r})")
        elif line.startswith("unskew ") and not SHELL.search(
            QUOTED.sub("", command.split(" # ")[0])
        ):
            words = shlex.split(command, comments=True)
            call = f"import sys, unskew.cli.main as cli; sys.argv = {words}; cli.main()"
            yield Step(call, command == line, int(line.partition("# exits with ")[2] or 0))
        else:
            yield Step(f"import subprocess; subprocess.run(['bash', '-euc', {line!r}], check=True)")


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    if page.stem in DATA_OF:
        shutil.copy(needed(REAL_DATA / DATA_OF[page.stem]), tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    port, started = free_port(), {}

    def start(step):
        script = f"import os; os.environ['PATH'] = {path!r}\n{step.python}"
        (process := FORKS.Process(target=run_python, args=(script, tmp_path))).start()
        started[process] = step
        return process

    def run(language, code):
        processes = []
        for step in steps_of(language, code):
            processes.append(start(step))
            if step.wait:
                assert status_of(processes[-1]) == step.status, step
        for process in processes:
            assert status_of(process) == started[process].status, started[process]

    try:
        for language, code in blocks(page):
            if not (loop := CARRYING.fullmatch(code)):
                run(language, code.replace(":7443", f":{port}"))
                continue
            while (status := status_of(start(*steps_of("sh", loop[1])))) == 75:
                run("sh", textwrap.dedent(loop[2]))
            assert status == 0
    finally:
        for process in started:
            process.kill()
    if page.stem in CHECK_OF:
        CHECK_OF[page.stem](tmp_path)


def status_of(process):
    process.join(PATIENCE_SECONDS)
    return process.exitcode


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    linked = {}
    for page in PAGES:
        targets = re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text())
        linked[page] = {(page.parent / target).resolve() for target in targets}
        assert not [target for target in linked[page] if not target.exists()], page
    assert set(PAGES[1:]) <= linked[PAGES[0]]


def test_every_public_name_and_method_is_in_the_manual():
    api = (ROOT / "docs/api.md").read_text()
    assert not [name for name in unskew.__all__ if not re.search(rf"`{name}[`(]", api)]
    manual = "".join(page.read_text() for page in PAGES)
    assert not [name for name in METHODS if f"`{name}`" not in manual]


def test_the_privacy_page_gives_every_release_in_the_form_that_the_gate_enforces():
    page = (ROOT / "docs/privacy.md").read_text().partition("## What leaves a site")[2]
    listed = {}
    for row in re.findall(r"(?m)^\| `.*", page.partition("\n## ")[0]):
        names, _, *forms = (cell.strip() for cell in row.strip("|").split("|"))
        listed |= dict.fromkeys(re.findall("`(.+?)`", names), forms)
    assert listed.keys() == RELEASES.keys()
    studies = [
        Protections(masks=True, **more) for more in ({}, {"keeps_results": True}, {"noise": True})
    ]
    for name, forms in listed.items():
        for form, rules in zip(forms, studies, strict=True):
            route = RELEASES[name].route(rules)
            enforced = "Clear" if Route.CLEAR in route else "Masked" if route else "Kept"
            assert form.partition(",")[0] in (enforced, ""), (name, rules)


def test_the_paths_on_the_architecture_page_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    roots = ROOT, ROOT / "src/unskew"
    assert paths and not [p for p in paths if not any((root / p).exists() for root in roots)]


def test_the_citation_file_has_this_version_and_every_paper():
    citation = (ROOT / "CITATION.cff").read_text()
    assert f"\nversion: {unskew.__version__}\n" in citation
    papers = " ".join(method.paper for method in METHODS.values())
    assert not [
        key for key in re.findall(r"(?:arXiv|doi):([^\s;,]+)", papers) if key not in citation
    ]
