"""The page on which a site reads one answer before it sends the file."""

from collections.abc import Mapping, Sequence
from typing import Any

from unskew.privacy.cells import Reply
from unskew.privacy.mask_key import MaskKey
from unskew.report.answers import describe_captions, regression_captions, training_captions
from unskew.report.answers.captions import Captions, captions_of
from unskew.report.answers.figures import tables_of
from unskew.report.pages import render
from unskew.report.tables import TextTable
from unskew.site.sent import LargeUpdate, Sent
from unskew.site.study_record import moment_of

ANSWERS = "answers"  # the folder of a study's pages
CAPTIONED = describe_captions, regression_captions, training_captions  # which register themselves
FORMS = {"clear": "In the clear", "masked": "Masked"}


def copy_name(exchange: int, instance: str, is_failure: bool) -> str:
    """Name the page of an answer in one carrying-out of a plan."""
    return f"exchange-{exchange}{'-failure' if is_failure else ''}-{instance[:8]}.html"


def title_of_copy(name: str) -> str:
    return name.rpartition("-")[0].replace("-failure", " (a failure)").replace("-", " ")


def answer_page(
    *,
    site: str,
    exchange: int,
    purpose: str,
    entry: Mapping[str, Any],
    query: Any,
    sent: Sequence[Sent],
    key: MaskKey | None,
) -> str:
    """Render an answer to `query`. `entry` is its line in the audit log."""
    captions = captions_of(query) if sent else {}
    return render(
        "answer.html",
        title=f"What {site} sends in exchange {exchange}",
        purpose=purpose,
        entry=entry,
        time=moment_of(entry["time"]),
        parts=[_part(part, captions) for part in sent],
        key=key,
    )


def _part(sent: Sent, captions: Captions) -> dict[str, Any]:
    if isinstance(large := sent.value, LargeUpdate):
        rows = [[name, " × ".join(map(str, shape)) or "1"] for name, shape in large.shapes.items()]
        note = f"There are too many numbers to show. Their SHA-256 is {large.sha256}."
        tables = [TextTable("", ["Array", "Size"], rows, [note])]
    else:
        tables = tables_of(sent.value, captions.get(sent.release.name))
    return {
        "name": sent.release.name,
        "text": sent.release.text,
        "form": FORMS[sent.form],
        "is_masked": sent.form == "masked",
        "is_reply": sent.release.kind is Reply,
        "tables": tables,
    }
