"""Meeting a plan: showing it to the site's operator, recording it, and getting its approval."""

import re

from unskew.certificates.bundle import key_digest
from unskew.core.errors import InputError, Refusal
from unskew.deployment.checks import read
from unskew.deployment.plans.handout import write_plan
from unskew.deployment.plans.outline import outline_of
from unskew.deployment.plans.plan import Plan, Proposal
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.joined import JoinedSite
from unskew.deployment.site_process.premises import Premises
from unskew.deployment.site_process.studies import StudyFolder
from unskew.site.plan_outline import PlanOutline
from unskew.site.study_record import StudyRecord


class Admission:
    """Its attributes are about the latest proposal, as far as that could be read.

    Attributes:
        plan: What was proposed.
        study: Its folder.
        instance: The name of this carrying-out of it.
        is_approved: Whether the operator approved it.
    """

    def __init__(self, premises: Premises) -> None:
        self._premises = premises
        self.plan: Plan | None = None
        self.study: StudyFolder | None = None
        self.instance, self.is_approved = "", False

    def admit(self, message: bytes, reads_data: bool = True) -> JoinedSite:
        """Return the site's side of a proposed study. No data is read before its approval."""
        premises, self.plan, self.study, self.is_approved = self._premises, None, None, False
        proposal: Proposal = read(message, Proposal)
        scope, self.plan = self._scope_of(proposal), proposal.plan
        study = self.study = premises.state.study(proposal.fingerprint)
        self.instance = proposal.instance
        is_running = study.record is not None and study.record.status == "approved"
        outline = outline_of(scope, list(proposal.keys), premises.policy, proposal.cohort)
        if study.record is None:
            write_plan(study.path, proposal)
            study.save(_new_record(proposal, outline))
            study.note("proposed")
        elif study.record.digest != proposal.digest:
            self.study = None
            raise Refusal("It knows another plan with this fingerprint. Reword the purpose.")
        elif study.record.outline != outline:  # the site's own options have changed
            study.update(outline=outline)
            is_running = False

        def show() -> None:
            premises.show(f"\nThe plan of the study {study.fingerprint}\n\n{outline}\n")

        approval = premises.approver.decide(proposal, study, show)
        if not (is_running or approval.was_asked):
            show()
        self.is_approved = True
        site = JoinedSite(premises, proposal, scope, study, approval)
        study.note("approved", approval.how)
        if reads_data:
            premises.check_file(scope, is_new=not is_running)
            premises.say(f"Taking part in the study {study.fingerprint}, approved {approval.how}.")
        return site

    def _scope_of(self, proposal: Proposal) -> Scope:
        bundle = self._premises.bundle
        if not re.fullmatch(r"[0-9a-f]{8,64}", proposal.instance):
            raise Refusal("It was sent a plan of the wrong form.")
        if proposal.keys.get(bundle.name) != key_digest(bundle.certificate):
            raise Refusal(
                "The plan has another key for this site. Copy the authority's roster.json to the "
                "coordinator, and start the study anew."
            )
        try:
            return Scope(proposal.plan)
        except InputError as error:  # which quotes only the plan
            raise Refusal(f"It cannot read the plan: {error}") from None


def _new_record(proposal: Proposal, outline: PlanOutline) -> StudyRecord:
    return StudyRecord(
        digest=proposal.digest,
        plan_digest=proposal.plan.digest,
        training_digest=proposal.plan.training_digest,
        keys=proposal.keys,
        kind=proposal.plan.kind,
        outline=outline,
    )
