"""Writing a model in another format, and its card."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unskew.core import extras
from unskew.core.errors import InputError, unknown
from unskew.core.files import write_atomic
from unskew.exporting.card import HEADING, card_text
from unskew.exporting.check import Check, check_export
from unskew.exporting.raw_columns import RawColumn, raw_columns
from unskew.exporting.runtimes import OnnxRuntime, XGBoostRuntime
from unskew.exporting.usage import hidden_recodes, onnx_usage, xgboost_usage
from unskew.exporting.xgboost_limits import xgboost_caveats
from unskew.exporting.xgboost_model import xgboost_bytes
from unskew.learners.boost.model import Forest
from unskew.saved_models.trained import Trained

SUFFIXES = {"onnx": ".onnx", "xgboost": ".json"}


class Exported(NamedTuple):
    """The model's file and the card's, and what the user must know before relying on them."""

    files: list[Path]
    caveats: list[str]


def export_model(trained: Trained, site: str | None, kind: str, out: Path | None) -> Exported:
    """Write the model and its card once it has passed the check. They replace only an export."""
    if (kind := kind.strip(". ").lower()) not in SUFFIXES:
        raise unknown("model format", kind, SUFFIXES)
    out = out or trained.file.with_suffix(SUFFIXES[kind])
    card_file = _card_file(out, SUFFIXES[kind])
    convert = _as_onnx if kind == "onnx" else _as_xgboost
    content, card, caveats = convert(trained, site, raw_columns(trained.schema, site), out.name)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(card_file, card)
        write_atomic(out, content)
    except OSError as error:
        raise InputError(f"Could not write {out}: {error}. Choose another --out.") from None
    return Exported([out, card_file], [*hidden_recodes(trained.schema), *caveats])


def _as_onnx(
    trained: Trained, site: str | None, columns: Sequence[RawColumn], name: str
) -> tuple[bytes, str, list[str]]:
    """Give the file's content, its card and its caveats."""
    extras.require("onnx", "Exporting to ONNX")
    from unskew.exporting.onnx_model import onnx_model

    model = onnx_model(trained, columns)
    check = check_export(OnnxRuntime, model.SerializeToString(), trained, site, columns)
    card = card_text(name, trained, site, [*onnx_usage(trained, columns), check.text])
    model.metadata_props.add(key="model_card", value=card)
    return model.SerializeToString(), card, _unless_made(check)


def _as_xgboost(
    trained: Trained, site: str | None, columns: Sequence[RawColumn], name: str
) -> tuple[bytes, str, list[str]]:
    if not isinstance(forest := trained.model, Forest):
        raise InputError("Only boost's trees can be written for XGBoost. Use --model onnx.")
    caveats = xgboost_caveats(trained.schema, forest)
    content = xgboost_bytes(trained.schema, forest)
    check = check_export(XGBoostRuntime, content, trained, site, columns)
    usage = [*xgboost_usage(trained, forest, columns), *caveats, check.text]
    return content, card_text(name, trained, site, usage), caveats + _unless_made(check)


def _unless_made(check: Check) -> list[str]:
    return [] if check.was_made else [check.text]


def _card_file(out: Path, suffix: str) -> Path:
    if out.is_dir() or out.suffix.lower() != suffix:
        example = out / f"model{suffix}" if out.is_dir() else out.with_suffix(suffix)
        raise InputError(f"Give --out a file that ends in {suffix}, such as {example}.")
    card = out.with_name(f"{out.name}.md")
    is_ours = card.is_file() and card.read_bytes().startswith(HEADING.encode())
    for path in (out, card):
        if path.exists() and not is_ours:
            raise InputError(f"{path} holds other work than an export. Choose another --out.")
    return card
