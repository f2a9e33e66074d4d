"""How long a search may go on. It is counted in work, not by a clock, so that it repeats."""

from dataclasses import dataclass, replace
from statistics import fmean

from unskew.options.usual import usual_rounds
from unskew.runs.prepare import PreparedRun

FEWEST_STEPS = 20  # in a round, at a site of the mean size
MOST_PRODUCTS = 5e11  # of one trial's forward passes: about a minute of a core
PRODUCTS_PER_STEP = 8e5  # what a step costs however small the model is
LONGEST = 4  # times the method's usual rounds


@dataclass(frozen=True)
class Limits:
    """In rounds, but for `steps`. Where `most` is `usual`, rounds are too dear to try out."""

    steps: int | None  # of a round, if the run does not count them in epochs
    usual: int
    most: int
    patience: int
    probe: int  # on which rates are compared


def limits_of(prepared: PreparedRun) -> Limits:
    context, usual = prepared.context, usual_rounds(type(prepared.method))
    training, rows = context.training, round(fmean(context.sizes))
    # Steps rather than more epochs, whose short last batches could not be stacked.
    if prepared.config.epochs is None and training.steps_for(rows) < FEWEST_STEPS:
        training = replace(training, steps=FEWEST_STEPS)
    step = min(training.batch_size, rows) * context.architecture.products_per_row
    per_round = context.per_round * training.steps_for(rows) * (step + PRODUCTS_PER_STEP)
    affordable = int(MOST_PRODUCTS / per_round)
    # Where few sites take part, wait until each has had about two turns.
    patience = max(usual // 5, 3, min(2 * len(context.sizes) // context.per_round, usual))
    return Limits(
        steps=training.steps,
        usual=usual,
        most=min(max(affordable, usual), LONGEST * usual),
        patience=patience,
        probe=min(max(affordable // 5, 2), patience, usual),
    )
