"""One run's draw on a site's privacy ledger. The site works out the noise and the steps itself."""

from unskew.core.errors import Refusal
from unskew.deployment.run_messages import TaskRequest
from unskew.deployment.site.ledger import Charge, PrivacyLedger
from unskew.federation.context import RunContext
from unskew.federation.privacy import mechanism_at, steps_per_round
from unskew.training.private.accountant import Mechanism


class RunBudget:
    """`limit` is `--max-epsilon`, and `group` the column that names the unit, if any."""

    def __init__(
        self,
        ledger: PrivacyLedger,
        limit: float | None,
        context: RunContext,
        site: int,
        run: str,
        group: str | None,
    ) -> None:
        assert context.guarantee is not None
        self._ledger, self._limit, self._guarantee = ledger, limit, context.guarantee
        self._mechanism, self._per_round = (
            mechanism_at(context, site),
            steps_per_round(context, site),
        )
        self._run, self._group = run, group
        self._steps_left: int | None = None

    def reserve(self, request: TaskRequest) -> None:
        """At the first ask that trains since the run started or resumed: all that are to come."""
        if self._steps_left is not None:
            return
        left = max(self._mechanism.steps - max(request.round, 0) * self._per_round, 0)
        if self._limit is not None:
            unit, planned = (
                (self._guarantee.unit, self._group),
                self._mechanism._replace(steps=left),
            )
            check_limit(self._ledger, self._limit, unit, planned, self._guarantee.delta)
        self._steps_left = left

    def charge(self, request: TaskRequest, steps: int) -> None:
        if not steps:
            return
        if self._steps_left is None or steps > self._steps_left:
            raise Refusal("It was asked for more private steps than the run has.")
        self._steps_left -= steps
        values = self._mechanism._replace(steps=steps)._asdict()
        values |= {"unit": self._guarantee.unit, "group": self._group}
        ask = request.round, request.part, request.task, request.ordinal
        self._ledger.add(Charge(run=self._run, ask=ask, **values))


def check_limit(
    ledger: PrivacyLedger,
    limit: float,
    unit: tuple[str, str | None],
    planned: Mechanism,
    delta: float,
) -> None:
    """`unit` is a row or a group, and the column that names the group."""
    if other := next((c for c in ledger.charges if (c.unit, c.group) != unit), None):
        fix = "Drop --group." if other.unit == "row" else f"Serve with --group {other.group}."
        raise Refusal(f"Its privacy ledger counts by {other.unit}, and units do not mix. {fix}")
    if (total := ledger.epsilon(planned, delta=delta)) > limit:
        raise Refusal(
            f"It has spent ε = {ledger.epsilon(delta=delta):.4g}, and this would bring that to "
            f"{total:.4g}, beyond its --max-epsilon {limit:g}. Lower --epsilon, or ask its "
            "operator to raise the limit."
        )
