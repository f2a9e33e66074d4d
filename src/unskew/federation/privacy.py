"""The noise of a private run. The coordinator and each site work it out alike, from public sizes."""

from unskew.federation.context import RunContext
from unskew.federation.site import POOL
from unskew.privacy.accountant import Mechanism, calibrated


def steps_per_round(context: RunContext, site: int) -> int:
    """The noised sums that a round may take over the rows of `site`."""
    training = context.training
    if context.hides_sites:
        return 1
    if site == POOL and training.steps:
        return training.steps * context.per_round
    return training.steps_for(_rows(context, site))


def mechanism_at(context: RunContext, site: int) -> Mechanism:
    """That of the whole run. Rows get no credit for the rounds that their site sits out."""
    guarantee = context.guarantee
    assert guarantee is not None
    if context.hides_sites:
        rate = context.per_round / len(context.names)
    else:
        rate = min(context.training.batch_size / _rows(context, site), 1.0)
    steps = context.rounds * steps_per_round(context, site)
    return calibrated(guarantee.epsilon, guarantee.delta, rate, steps)


def _rows(context: RunContext, site: int) -> int:
    return sum(context.sizes) if site == POOL else context.sizes[site]
