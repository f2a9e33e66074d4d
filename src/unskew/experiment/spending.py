"""The privacy that a run spends at a site."""

from unskew.experiment.prepare import PreparedRun
from unskew.experiment.summary import PrivacySummary
from unskew.federation.privacy import mechanism_at
from unskew.federation.site import POOL
from unskew.training.private.accountant import epsilon_of


def spent_at(prepared: PreparedRun, site: int) -> PrivacySummary:
    """Over all its rounds, so a run that ends early has spent less."""
    context = prepared.context
    if (guarantee := context.guarantee) is None:
        return PrivacySummary(secure_aggregation=context.secure)
    mechanism = mechanism_at(context, site if prepared.method.at_real_sites() else POOL)
    return PrivacySummary(
        unit=guarantee.unit,
        epsilon=epsilon_of([mechanism], guarantee.delta),
        delta=guarantee.delta,
        secure_aggregation=context.secure,
        **mechanism._asdict(),
    )
