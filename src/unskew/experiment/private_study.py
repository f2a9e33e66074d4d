"""What `--epsilon` asks of a study at real sites, where it is the total of all the study's runs."""

from pathlib import Path

from unskew.core.errors import InputError
from unskew.experiment.options.compare import CompareConfig
from unskew.experiment.options.run import Options
from unskew.experiment.summary import ComparisonSummary, RunSummary


def is_private_study(options: Options) -> bool:
    return options.engine == "sites" and options.epsilon is not None


def check_private_study(options: Options) -> None:
    """Refuse a study that could not keep within its `--epsilon`. No site need have been asked."""
    if not is_private_study(options):
        return
    if options.schema is None:
        raise InputError(
            "At real sites --epsilon needs --schema, since exact classes, categories and means "
            "would leave without noise. List the classes, and each column's categories or public "
            "bounds, in a file. To measure its means and spreads with noise, run `unskew "
            "statistics --schema FILE --epsilon E` first."
        )
    if isinstance(options, CompareConfig) and options.epsilons:
        raise InputError(
            "At real sites --epsilon is the whole study's total, so it takes one value. To see "
            "what each value costs in accuracy, simulate with `unskew compare` on public data."
        )


def check_same_coins(folder: Path, unfinished: RunSummary | ComparisonSummary) -> None:
    """Refuse to go on with private work whose rows an earlier release held out by position."""
    config = unfinished.config
    holds_out = (
        config.get("test_fraction", 1) or config.get("validation_fraction") or config.get("folds")
    )
    if unfinished.inherited and config.get("epsilon") and holds_out:
        raise InputError(
            f"An earlier release began the private {unfinished.kind} in {folder}, and held out other "
            "rows than this one would, so it would be tested on rows that it trained on. Finish it "
            "with that release, or choose another --out, which spends its --epsilon anew."
        )
