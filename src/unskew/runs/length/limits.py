"""How long a search may go on. It is counted in work, not by a clock, so that it repeats."""

from dataclasses import dataclass, replace
from statistics import fmean

from unskew.options.usual import DEFAULT_ROUNDS, has_own_work
from unskew.runs.length.plateau import StoppingRule
from unskew.runs.prepare import PreparedRun

FEWEST_STEPS = 20  # in a round, at a site of the mean size
MOST_PRODUCTS = 5e11  # of one trial's forward passes: about a minute of a core
PRODUCTS_PER_STEP = 8e5  # what a step costs however small the model is
EVIDENCE = 2  # in the sum of the validation losses: about what a likelihood-ratio test asks
LONGEST = 4  # times the usual rounds


@dataclass(frozen=True)
class Limits:
    """The bounds of a search, mostly in rounds.

    Where `most` equals `usual`, rounds cost too much to be tried out, and the run takes that many.
    """

    steps: int | None  # of a round, if the run does not count them in epochs
    usual: int
    most: int
    probe: int  # after which settings are first compared
    stopping: StoppingRule
    least_gain: float = 0  # in validation loss, by which one setting must beat another


def limits_of(prepared: PreparedRun) -> Limits:
    context, method = prepared.context, prepared.method
    own_rounds = method.defaults.get("rounds") if has_own_work(type(method)) else None
    usual = own_rounds or DEFAULT_ROUNDS
    training, rows = context.training, round(fmean(context.sizes))
    # Steps rather than more epochs, whose short last batches could not be stacked.
    if prepared.config.epochs is None and training.steps_for(rows) < FEWEST_STEPS:
        training = replace(training, steps=FEWEST_STEPS)
    step = min(training.batch_size, rows) * context.architecture.products_per_row
    per_round = context.per_round * training.steps_for(rows) * (step + PRODUCTS_PER_STEP)
    affordable = int(MOST_PRODUCTS / per_round)

    def long_enough(turns: int) -> int:
        """A fifth of the usual rounds, or more if each site needs more to have so many turns."""
        return max(usual // 5, 3, min(turns * len(context.sizes) // context.per_round, usual))

    patience, probe = long_enough(2), min(long_enough(5), max(affordable // 5, 2), usual)
    warm_up = max([method.warm_up_rounds, *context.lr_halvings])
    usual = max(usual, 2 * method.warm_up_rounds)
    most = min(max(affordable, usual), LONGEST * usual)
    held_out = prepared.config.validation_fraction or 0
    validation_rows = max(sum(context.sizes) * held_out / (1 - held_out), 1)
    return Limits(
        steps=training.steps,
        usual=usual,
        most=most,
        probe=probe + method.warm_up_rounds if most > usual else probe,
        stopping=StoppingRule(patience, warm_up, context.outcome.chance_loss),
        least_gain=EVIDENCE / validation_rows,
    )
