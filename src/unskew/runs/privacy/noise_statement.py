"""What a run's privacy statement says about differential privacy."""

import math
from collections.abc import Collection, Iterator, Sequence

from unskew.privacy.accountant import Mechanism, calibrated, epsilon_of
from unskew.runs.prepare import PreparedRun
from unskew.runs.privacy.spending import rounded_up, spent_at

UNITS = {
    "row": "one training row",
    "group": "all the training rows of one group",
    "site": "one site",
}
NONE = (
    "There is no differential privacy: nothing bounds what a model or a total reveals about one "
    "person."
)
HELD_OUT = (
    "Held-out rows are not covered: their scores leave without noise, for any model that the "
    "coordinator sends. Rows that train in one fold or seed are held out in another."
)
READING = (
    "Whether the site can read its rows as the coordinator asks, and how many it then has, leave "
    "without noise."
)
ROUNDING = (
    "Attacks on the rounding of floating-point noise, or on timing, are not formally excluded."
)


def promise(
    epsilon: float,
    delta: float,
    spent_on: str,
    unit: str,
    results: str,
    mechanisms: Collection[Mechanism] = (),
) -> str:
    """State the guarantee, for a unit that is added or removed and for one that is changed.

    `mechanisms` has that of each site. The default is one noised sum over all the units.
    """
    odds = f"{math.exp(epsilon):,.3g}" if epsilon < 6 else f"e^{epsilon:g}"
    mechanisms = mechanisms or [calibrated(epsilon, delta, 1, 1)]
    changed = max(epsilon_of([mechanism], delta, changed=True) for mechanism in mechanisms)
    return (
        f"Differential privacy, with ε = {epsilon:g} and δ = {delta:g} for {spent_on}: adding or "
        f"removing {unit} makes no conclusion from {results} more than {odds} times as likely, "
        "plus a chance of δ. That is the add-or-remove relation. For changing one value, or "
        f"replacing {unit}, the same noise gives ε = {rounded_up(changed):g}."
    )


def treatment(prepared: PreparedRun) -> str:
    """What is done to a method's replies, to follow their form."""
    if prepared.context.guarantee is None:
        return ""
    return ", clipped but without noise" if prepared.context.hides_sites else ", with noise"


def guarantees(prepared: PreparedRun, sites: Sequence[str], limit: float | None) -> Iterator[str]:
    if (guarantee := prepared.context.guarantee) is not None:
        spending = [spent_at(prepared, prepared.info.names.index(name)) for name in sites]
        most = max(spending, key=lambda spent: spent.epsilon or 0)
        mechanisms = {
            Mechanism(**spent.model_dump(include=set(Mechanism._fields))) for spent in spending
        }
        results = "the shared model"
        if guarantee.unit != "site":
            results = f"the updates or {results}"
        epsilon, unit = rounded_up(most.epsilon or 0), UNITS[guarantee.unit]
        yield promise(epsilon, guarantee.delta, "this run", unit, results, mechanisms)
        alike = len(mechanisms) == 1
        figures = (
            f"The noise's standard deviation is {most.noise_multiplier:g} times that length. Steps: "
            f"{most.steps:,}, each of which draws a {guarantee.unit} with a chance of "
            f"{most.sampling_rate:.4g}."
            if alike
            else "`summary.json` has each site's noise, sampling rate and steps."
        )
        how = (
            "Each site's update is clipped to a length of {:g}, and the coordinator adds noise to "
            "their sum."
            if guarantee.unit == "site"
            else f"Each {guarantee.unit}'s gradient is clipped to a length of {{:g}}, and noise is "
            "added where the rows are. So it holds against the coordinator too."
        )
        yield f"{how.format(guarantee.clip)} {figures}"
    if limit:
        yield (
            f"All the runs in this site's ledger, `privacy.jsonl`, together spend at most ε = "
            f"{limit:g}, for adding or removing a unit. The site refuses any that would go beyond it."
        )


def limits(prepared: PreparedRun, limit: float | None, keeps_scores: bool = False) -> Iterator[str]:
    guarantee, schema = prepared.context.guarantee, prepared.info.schema
    if guarantee is None:
        alone = (
            "Each site trains alone, without noise. Its model stays there, and has no guarantee."
        )
        yield alone if prepared.config.epsilon else NONE
        return
    if guarantee.unit == "site":
        yield (
            "The coordinator is trusted: it sees the updates before the noise, and who took part. "
            "Whoever can watch its traffic or time its rounds can tell how many did."
        )
        yield "The sites' names, sizes and scores, which the run's folder lists, have no noise."
    else:
        yield "The numbers of rows and groups count as public."
        yield READING if keeps_scores else HELD_OUT
        several = "several rows, which `--group` would protect together, or "
        rows = several if guarantee.unit == "row" else ""
        yield f"A person with {rows}rows at several sites is protected less."
    if not schema.public:
        yield (
            "The classes, categories, means and spreads come from the rows without noise, and are "
            "saved with the model. The guarantee holds only given these. `--schema` replaces them."
        )
    if schema.spent:
        yield (
            f"The means and spreads in `--schema` are noisy statistics, which spent ε = "
            f"{schema.spent:g} of their own."
        )
    if prepared.config.init:
        yield "Whatever the `--init` model holds of these rows is not covered."
    if prepared.method.personal:
        yield "A site's own model is tuned without noise. It stays there, and has no guarantee."
    yield (
        "What left the site outside its ledger, such as in runs without `--epsilon`, is not counted."
        if limit
        else "Every other run on these rows spends more. The runs of one comparison at real sites "
        "share its `--epsilon`, and its report gives their total."
    )
    yield ROUNDING
