"""One run's draw on a site's privacy ledger. The site works out the noise and the steps itself."""

from typing import Any

from unskew.core.errors import Refusal
from unskew.federation.context import RunContext
from unskew.federation.privacy import mechanism_at, steps_per_round
from unskew.privacy.accountant import Mechanism
from unskew.privacy.ledger import RESERVED, Charge, PrivacyLedger, Reservation
from unskew.queries.training import TaskRequest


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
        """Before a task trains, make sure that the ledger holds room for all the steps to come."""
        steps_left = self._steps_left
        if steps_left is None:  # the run has just started or resumed
            steps_left = max(self._mechanism.steps - max(request.round, 0) * self._per_round, 0)
        elif self._run in (entry.run for entry in self._ledger.reservations()):
            return
        if self._limit is not None and steps_left:
            unit, planned = (
                (self._guarantee.unit, self._group),
                self._mechanism._replace(steps=steps_left),
            )
            check_limit(self._ledger, self._limit, unit, planned, self._guarantee.delta, self._run)
            self._ledger.reserve(Reservation(**self._entry(steps_left)))
        self._steps_left = steps_left

    def charge(self, request: TaskRequest, steps: int) -> None:
        if not steps:
            return
        if self._steps_left is None or steps > self._steps_left:
            raise Refusal("It was asked for more private steps than the run has.")
        self._steps_left -= steps
        ask = request.round, request.part, request.task, request.ordinal
        self._ledger.add(Charge(ask=ask, **self._entry(steps)))

    def _entry(self, steps: int) -> dict[str, Any]:
        about = {"run": self._run, "unit": self._guarantee.unit, "group": self._group}
        return self._mechanism._replace(steps=steps)._asdict() | about


def check_limit(
    ledger: PrivacyLedger,
    limit: float,
    unit: tuple[str, str | None],
    planned: Mechanism,
    delta: float,
    run: str | None = None,
) -> None:
    """Refuse steps that would pass `limit`, with all that is spent and that other runs reserved.

    `unit` is a row or a group, and the column that names the group. `run` is the one that asks.
    """
    reserved = [entry for entry in ledger.reservations() if entry.run != run]
    if other := next((e for e in (*ledger.charges, *reserved) if (e.unit, e.group) != unit), None):
        fix = "Drop --group." if other.unit == "row" else f"Serve with --group {other.group}."
        raise Refusal(f"Its privacy ledger counts by {other.unit}, and units do not mix. {fix}")
    total = ledger.epsilon(planned, *(entry.mechanism for entry in reserved), delta=delta)
    if total <= limit:
        return
    cause, fix = "this", "Lower --epsilon, or ask its operator to raise the limit."
    if reserved:
        cause = "with what unfinished runs have reserved, this"
        fix += (
            f" What they reserved is free again on {max(e.until for e in reserved):%Y-%m-%d}, or "
            f"as soon as the operator deletes {RESERVED} in the state folder."
        )
    raise Refusal(
        f"It has spent ε = {ledger.epsilon(delta=delta):.4g}, and {cause} would bring that to "
        f"{total:.4g}, beyond its --max-epsilon {limit:g}. {fix}"
    )
