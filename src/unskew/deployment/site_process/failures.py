"""Saying why a site cannot go on: to its operator in full, and to the coordinator by kind alone."""

from unskew.core import plugins
from unskew.core.errors import InputError, Refusal, printable
from unskew.core.tree import leaves_of
from unskew.data.names import NoColumn
from unskew.deployment.plans.plan import Plan
from unskew.deployment.site_process.approval import Declined
from unskew.deployment.site_process.file_check import NO_SUCH_COLUMN, Misfit
from unskew.transport.base import BadFrame

DIVERGED = "a loss or a weight is no longer finite, or has blown up"
UNSHARED = (
    "Its operator has the reason, which may quote its data. Once it is mended, run this again."
)


def for_coordinator(error: Exception, plan: Plan | None) -> str:
    """Return words that quote no data. A column is named only if the coordinator named it."""
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, BadFrame):
        return for_operator(error)
    if isinstance(error, Misfit):
        return error.told
    if isinstance(error, NoColumn):
        written = map(str, leaves_of(plan.options) if plan else [])
        is_planned = any(error.wanted in text for text in written)
        name = f"'{printable(error.wanted, 100)}'" if is_planned else "that an option names"
        return NO_SUCH_COLUMN.format(name)
    if isinstance(error, InputError):
        return f"Its data does not suit the plan's options. {UNSHARED}"
    if isinstance(error, MemoryError | OSError):
        return f"Its machine ran out of memory, or could not use a file. {UNSHARED}"
    return f"Its program failed. {UNSHARED}"


def for_operator(error: Exception) -> str:
    if isinstance(error, BadFrame):
        return f"It was sent {error}. Check that both sides run the same unchanged version."
    if isinstance(error, Declined):
        return error.advice
    if isinstance(error, Refusal):  # whose advice is for the coordinator
        return f"The coordinator is told this of the site: {error}"
    if isinstance(error, InputError):
        return str(error)
    return f"{plugins.explain(error)}. UNSKEW_TRACEBACK=1 shows the traceback."
