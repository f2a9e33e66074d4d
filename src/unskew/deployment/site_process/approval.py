"""Whether a site's operator approves a plan: at the terminal, by `--plan` or by `--yes`."""

import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from unskew.core.errors import InputError, Refusal, listed, printable
from unskew.deployment.plans.handout import PLAN
from unskew.deployment.plans.plan import Plan, Proposal, read_plan, source_digest
from unskew.deployment.site_process.studies import StudyFolder, studies_in
from unskew.options.sites import JoinOptions
from unskew.runs.inputs import label_of
from unskew.site.cohort import pinned_keys

AT_TERMINAL = "by its operator, at the terminal"
BY_YES = "by --yes, without asking"


class NotApproved(InputError):
    """A plan needs the operator's word, and nobody is there to ask. Nothing may be sent."""


class Declined(Refusal):
    """A plan lacks the operator's approval. The operator reads `advice` in place of the message."""

    def __init__(self, message: str, advice: str) -> None:
        super().__init__(message)
        self.advice = advice


@dataclass(frozen=True)
class Approval:
    """`how` is for the site's record.

    Attributes:
        of_plan: Whether the operator approved this very plan, and not just any.
        of_cohort: Whether they also approved these very sites.
        was_asked: Whether they were shown the plan and asked just now.
    """

    how: str
    of_plan: bool
    of_cohort: bool
    was_asked: bool = False


class Approver:
    """Decides on each plan for the site whose state folder is `state`."""

    def __init__(self, options: JoinOptions, state: Path) -> None:
        if options.plan and options.yes:
            raise InputError("--plan takes part in one plan, and --yes in any. Keep one of them.")
        self._state, self._yes = state, options.yes
        self.plans = {file: read_plan(file) for file in options.plan}
        own = {label_of(name): name for name in (*options.method, *options.model)}
        for file, plan in self.plans.items():
            _check_code(plan, file, own)

    def decide(self, proposal: Proposal, study: StudyFolder, show: Callable[[], None]) -> Approval:
        """Return a plan's approval, or raise an error. `show` shows the plan to the operator."""
        if self._yes:
            return Approval(BY_YES, of_plan=False, of_cohort=False)
        before = self._approved_keys(proposal)
        change = cohort_change(before, proposal.keys)
        if self.plans:
            file, plan = self._matching(proposal)
            lists_sites = plan.sites is not None and not _with_new_keys(before, proposal.keys)
            is_named = plan.cohort is not None or lists_sites
            if is_named or not change:
                return Approval(f"by --plan {file}", of_plan=True, of_cohort=is_named)
        if must_ask := not _stands(study):
            show()
            pinned = pinned_keys(self._state) or proposal.keys
            _ask(study, change or cohort_change(pinned, proposal.keys))
        return Approval(AT_TERMINAL, of_plan=True, of_cohort=True, was_asked=must_ask)

    def _matching(self, proposal: Proposal) -> tuple[str, Plan]:
        """Find the file of `--plan` that has this plan, or say how the nearest differs."""
        differences = {file: _differences(plan, proposal) for file, plan in self.plans.items()}
        file = min(differences, key=lambda file: len(differences[file]))
        if differences[file]:
            how = f"differs in {listed(differences[file], 8)}"
            raise Declined(
                f"Its operator approved a plan that {how}. Serve that plan, or send this one to the "
                "operator for approval.",
                f"The coordinator's plan {how} from {file}. Ask the coordinator why. To read that "
                "plan and decide on it, run the command again without --plan.",
            )
        return file, self.plans[file]

    def _approved_keys(self, proposal: Proposal) -> Mapping[str, str]:
        """Return the sites' keys with which this plan was last approved, or else its own."""
        approvals = [
            (event.time, study.record.keys)
            for study in studies_in(self._state)
            if study.record and study.record.plan_digest == proposal.plan.digest
            for event in study.record.events
            if event.status == "approved"
        ]
        return max(approvals, key=lambda pair: pair[0])[1] if approvals else proposal.keys


def cohort_change(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Say which sites have left, have joined or have a new key. It is empty if none has."""
    changes = {
        "without": [name for name in before if name not in now],
        "with the newcomer": [name for name in now if name not in before],
        "with a new key for": _with_new_keys(before, now),
    }
    text = "; ".join(f"{how} {listed(names, 20)}" for how, names in changes.items() if names)
    return printable(text, 2000)


def _with_new_keys(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name, key in now.items() if before.get(name, key) != key]


def approving_option(study: StudyFolder) -> str:
    """Return the option of `join` that approves a study with its very sites."""
    return f"--plan {shlex.quote(str(study.path / PLAN))}"


def _stands(study: StudyFolder) -> bool:
    """Tell whether the operator approved this study at the terminal, and it has not finished since."""
    assert study.record is not None
    for event in reversed(study.record.events):
        if event.status in ("finished", "refused") or event.detail == AT_TERMINAL:
            return event.detail == AT_TERMINAL
    return False


def _ask(study: StudyFolder, change: str) -> None:
    """Return if the operator says yes."""
    caution = ""
    if change:
        caution = (
            f"The sites differ from those of an earlier study: this one is {change}. If the two ask "
            "for the same totals, their difference gives away those sites' own figures.\n"
        )
    if not (sys.stdin and sys.stdin.isatty()):
        raise NotApproved(
            f"{caution}The study {study.fingerprint} is not approved, so nothing was sent. Read its "
            f"plan above. To approve it, run:\n  {_same_command()} {approving_option(study)}\n"
            "Or run this command at a terminal, where it asks. --yes takes part in any plan."
        )
    print(caution, end="", file=sys.stderr)
    word = ""
    while word not in ("yes", "y", "no", "n"):
        question = f"Take part in the study {study.fingerprint}? Type yes or no: "
        print(question, end="", file=sys.stderr, flush=True)
        word = (sys.stdin.readline() or "no").strip().lower()
    if word.startswith("n"):
        raise Declined(
            "Its operator declined the plan. Ask them why, or leave it out of --sites.",
            "The plan was declined at the terminal, so nothing of the data leaves.",
        )


def _same_command() -> str:
    """Return the command that is running, without its `--plan`."""
    words = sys.argv[sys.argv.index("join") :] if "join" in sys.argv else ["join", "..."]
    pairs = zip(["", *words], words, strict=False)
    kept = [w for last, w in pairs if "--plan" not in (last, w.partition("=")[0])]
    return shlex.join(["unskew", *kept])


def _differences(plan: Plan, proposal: Proposal) -> list[str]:
    differences = plan.differences(proposal.plan)
    if plan.sites not in (None, sorted(proposal.keys)):
        return [*differences, "the sites"]
    if plan.cohort not in (None, proposal.cohort):
        return [*differences, "the sites' keys"]
    return differences


def _check_code(plan: Plan, file: str, own: Mapping[str, str]) -> None:
    """Refuse a plan whose own code is not what the operator gave to `--model` and `--method`."""
    for label, digest in plan.code.items():
        if label not in own:
            flag = "--model" if label_of(plan.options.get("model", "")) == label else "--method"
            raise InputError(
                f"The plan {file} uses the code {label}, and a site runs only code that you name. "
                f"Read its file, and give {flag} FILE.py:{label}."
            )
        if digest and source_digest(own[label]) != digest:
            raise InputError(
                f"{own[label]} is not the code that the plan {file} names. Ask the coordinator for "
                "that file, and read it before you use it."
            )
