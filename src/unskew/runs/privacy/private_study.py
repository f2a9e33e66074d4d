"""What `--epsilon` asks of a study at real sites, where it is the total of all the study's runs."""

from unskew.core.errors import InputError
from unskew.options.compare import CompareConfig
from unskew.options.run import Options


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
