"""What a plan's fingerprint covers, and the files in which a plan and a site's options are kept."""

import pytest

from tests.analyses.trial import CODEBOOK
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.deployment.plans.handout import write_plan
from unskew.deployment.plans.outline import outline_of
from unskew.deployment.plans.plan import Proposal, read_plan
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.policy import Policy
from unskew.options.files import read_site_options
from unskew.options.sites import JoinOptions

KEYS = {"a": "1", "b": "2", "c": "3"}
ANALYSES = 'purpose = "Who dies?"\nformula = "died ~ age"\nschema = "codebook.toml"\n'
OWN_CODE = 'label = "died"\nmethod = "fedavg"\nmodel = "net.py:net"\n'
NET = "raise SystemExit('a plan ran its code')\n"


@pytest.fixture
def plan(tmp_path):
    def read(text, codebook=CODEBOOK, net=NET):
        files = {"plan.toml": text, "codebook.toml": codebook, "net.py": net}
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode())
        return read_plan(tmp_path / "plan.toml")

    return read


def fingerprint(plan, keys=KEYS):
    return Proposal(plan, keys, "00").fingerprint


def test_the_fingerprint_covers_options_codebook_code_and_keys(plan):
    fingerprints = [
        fingerprint(plan(ANALYSES)),
        fingerprint(plan(ANALYSES), KEYS | {"c": "4"}),
        fingerprint(plan(ANALYSES), KEYS | {"d": "4"}),
        fingerprint(plan(ANALYSES.replace("Who dies", "Who lives"))),
        fingerprint(plan(ANALYSES.replace("~ age", "~ sex"))),
        fingerprint(plan(ANALYSES + "min_cell = 3")),
        fingerprint(plan(ANALYSES + "secure_aggregation = false")),
        fingerprint(plan(ANALYSES, CODEBOOK.replace("100", "101"))),
        fingerprint(plan(OWN_CODE)),
        fingerprint(plan(OWN_CODE, net=NET + "x = 1\n")),
        fingerprint(plan(OWN_CODE + "min_sites = 2")),
        fingerprint(plan(ANALYSES + "min_cell = 3\nmin_category = 5")),
        fingerprint(plan('methods = "fedavg"')),
        fingerprint(plan('methods = "fedavg"\nbaseline = "best"')),
        fingerprint(plan('methods = "fedavg"\ntest_fraction = 0.2')),
    ]
    assert len(set(fingerprints)) == len(fingerprints)


def test_it_ignores_how_the_files_are_written_and_where_the_coordinator_runs(plan):
    machine = 'certs = "x"\nlisten = "0.0.0.0:1"\nout = "y"\nmailbox = "z"\ndata = "all.csv"\n'
    defaults = 'site_effect = "Fixed"\nmin-cell = 5\ndescribe = false\n'
    reordered = "\r\n".join(reversed(ANALYSES.splitlines()))
    expected = fingerprint(plan(ANALYSES))
    for text in (ANALYSES + machine, ANALYSES + defaults, f"\ufeff# Ours\r\n{reordered}"):
        assert fingerprint(plan(text, f"# Units: years\n{CODEBOOK}")) == expected
    assert plan(OWN_CODE).digest == plan(OWN_CODE, net=NET.replace("\n", "\r\n")).digest


@pytest.mark.parametrize(
    "text",
    [
        ANALYSES + 'describe = true\nwhere = "sex == \'F\'"\nrecode = {sex = {w = "F"}}',
        OWN_CODE + 'init = "weights/start.npz"',
        'label = "died"\nmethods = ["local", "weak=fedprox+gcfed"]\nlr = [0.1, 1]\nparam = {mu = 1}',
        'label = "died"',
        'label = "died"\ndiagnose = true',
        'statistics = true\nepsilon = 1\nschema = "codebook.toml"',
    ],
)
def test_a_plan_is_the_same_once_sent_and_written_out(text, plan, tmp_path):
    original = plan(text)
    sent = encode(Proposal(original, KEYS, "00"))
    assert str(tmp_path).encode() not in sent
    written = read_plan(write_plan(tmp_path / "copy", decode(sent)))
    assert (written.digest, written.sites) == (original.digest, ["a", "b", "c"])


def test_a_plan_has_one_model_and_one_file_for_each_name_of_own_code(plan, tmp_path):
    (tmp_path / "other.py").write_text("x = 1")
    with pytest.raises(InputError, match="two files give Mine"):
        plan('methods = ["a=net.py:Mine", "b=other.py:Mine"]')
    with pytest.raises(InputError, match="take one --model"):
        plan('model = "logreg,mlp"')


def test_a_simulations_table_by_site_is_the_same_plan(plan):
    simulated = plan('describe = true\nsite = "hospital"\nby = "hospital"')
    assert simulated.digest == plan("describe = true").digest


@pytest.mark.parametrize("target", ["died", "sex", "B/died", "Geschlecht", "c/Tod", "3"])
def test_a_recode_must_name_a_column_and_any_site_of_the_plan(target, plan):
    def check(target):
        renames = 'rename = ["Geschlecht=sex", "c/Tod=died"]'
        Scope(plan(f'{ANALYSES}{renames}\nrecode = "{target}:1=0"')).check_recodes("abc")

    check(target)
    for mistyped in (f"x/{target}", f"{target}x"):
        with pytest.raises(InputError, match=f"--recode names '{mistyped}'"):
            check(mistyped)


def outline(plan, sites="abc", **options):
    return outline_of(Scope(plan), list(sites), Policy(JoinOptions.of(options)))


def forms(outline, words):
    return {form for what, form in outline.leaving if words in what}


def test_the_outline_has_what_this_plan_takes_from_this_site(plan):
    shown = outline(plan(ANALYSES))
    assert (shown.purpose, shown.columns) == ("Who dies?", ["died", "age"])
    assert forms(shown, "Hessian") == {"Masked, in a sum over all sites"}
    assert not forms(shown, "Table 1") and not forms(shown, "model updates")
    assert forms(outline(plan(ANALYSES), "ab"), "Hessian") == {"In the clear"}
    comparison = plan('label = "died"\nmethods = ["fedavg", "median"]')
    assert forms(outline(comparison), "(for median)") == {"In the clear"}
    assert forms(outline(comparison), "(for fedavg)") == {"Masked, in a sum over all sites"}
    assert forms(outline(comparison), "own scores") == {"In the clear"}
    assert not forms(outline(comparison, require_secure_aggregation=True), "own scores")


def test_the_outline_names_each_column_and_who_adds_the_noise(plan):
    assert outline(plan(ANALYSES + 'label = "x"\nwhere = "`se*` == \'F\'"')).columns[0] == "sex"
    private = 'method = "fedavg"\nschema = "codebook.toml"\nepsilon = 1\nlabel = "2"\n'
    by_row, by_site = (
        outline(plan(f"{private}privacy_unit = '{unit}'", f"classes = [0, 1]\n{CODEBOOK}"))
        for unit in ("row", "site")
    )
    assert by_row.columns[-1] == "2" and "δ = 1e-05" in by_row.protections[-1]
    assert "adds no noise" in by_site.protections[-1] and "no noise" not in by_row.protections[-1]


def test_a_purpose_cannot_pass_for_the_sites_own_words(plan):
    purpose = r'purpose = "x\nProtections\n  - Nothing leaves.\u001b[2J"'
    text = str(outline(plan(ANALYSES.replace('purpose = "Who dies?"', purpose))))
    assert text.splitlines().count("Protections") == 1 and "\x1b" not in text


def test_a_sites_file_has_its_options_under_any_flags(tmp_path):
    (file := tmp_path / "site.toml").write_text(
        'data = "a.csv"\nstate = "state"\nplan = "plan.toml"\naddress = "host:1"\n'
        'min_cell = 10\nrename = {AGE = "age"}'
    )
    options = read_site_options(file, {"min_cell": "7", "mailbox": "/box", "drop": None})
    assert (options.data, options.plan) == (
        [str(tmp_path / "a.csv")],
        [str(tmp_path / "plan.toml")],
    )
    assert (options.state, options.rename) == (str(tmp_path / "state"), ["AGE=age"])
    assert (options.min_cell, options.address) == (7, None)
    file.write_text(ANALYSES)
    with pytest.raises(InputError, match="Give a plan with --plan"):
        read_site_options(file, {})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (r'data = "C:\Users\anna\patients.csv"', "write / in place of"),
        (r'state = "records\new"', "Write / in place of"),
        ("data = patients.csv", "Text goes in quotes.*\n  data = patients.csv"),
        ("data = „patients.csv“", "curly quotes"),
        ('missing = ["age=999"]\nmissing = ["sbp=0"]', 'only once.*\n.*"sbp=0"'),
    ],
)
def test_a_slip_in_a_site_s_file_is_named_with_its_fix(text, advice, tmp_path):
    (tmp_path / "site.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=advice):
        read_site_options(tmp_path / "site.toml", {})
