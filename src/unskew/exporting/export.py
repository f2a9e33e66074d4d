"""Writing a model in another format, and its card."""

from pathlib import Path

from unskew.core import extras
from unskew.core.errors import InputError, unknown
from unskew.core.files import write_atomic
from unskew.exporting.card import HEADING, card_text
from unskew.exporting.raw_columns import raw_columns
from unskew.exporting.usage import onnx_usage, xgboost_usage
from unskew.exporting.xgboost_model import xgboost_bytes
from unskew.learners.boost.model import Forest
from unskew.saved_models.trained import Trained

SUFFIXES = {"onnx": ".onnx", "xgboost": ".json"}


def export_model(trained: Trained, site: str | None, kind: str, out: Path | None) -> list[Path]:
    """The model's file, and the card's. They replace only an earlier export."""
    if (kind := kind.strip(". ").lower()) not in SUFFIXES:
        raise unknown("model format", kind, SUFFIXES)
    out = out or trained.file.with_suffix(SUFFIXES[kind])
    card_file = _card_file(out, SUFFIXES[kind])
    columns = raw_columns(trained.schema, site)
    if kind == "onnx":
        extras.require("onnx", "Exporting to ONNX")
        from unskew.exporting.onnx_model import onnx_bytes

        card = card_text(out.name, trained, site, onnx_usage(trained, columns))
        content = onnx_bytes(trained, columns, card)
    elif isinstance(trained.model, Forest):
        card = card_text(out.name, trained, site, xgboost_usage(trained, columns))
        content = xgboost_bytes(trained.schema, trained.model)
    else:
        raise InputError("Only boost's trees can be written for XGBoost. Use --model onnx.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(card_file, card)
        write_atomic(out, content)
    except OSError as error:
        raise InputError(f"Could not write {out}: {error}. Choose another --out.") from None
    return [out, card_file]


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
