"""A model that `--init` names expects its inputs as they were when it was trained."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors

from unskew.core.errors import InputError, listed, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data.checks.column_sets import alike
from unskew.data.names import header_key, recode_option, rename_option
from unskew.data.schema.hidden_words import readable_entries
from unskew.data.schema.schema import Agreement, Schema
from unskew.data.spellings import name_places


def saved_schema(path: Path) -> Schema | None:
    """That in a file of weights. Only a model that unskew saved has one."""
    if path.suffix.lower() == ".npz":
        return None
    with safetensors.safe_open(path, "pt") as file:
        about = (file.metadata() or {}).get("unskew")
    try:
        return None if about is None else Schema.from_json(json.loads(about)["inputs"])
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"The preprocessing in the --init file {path} is damaged, or from a later version. Copy "
            "it again, or upgrade unskew."
        ) from None


def with_saved_schema(agreement: Agreement, saved: Schema | None) -> Agreement:
    """With the model's own columns, scales and classes, wherever the data allows it."""
    if saved is None:
        return agreement
    schema, doubts = (_table if saved.form == "table" else _arrays)(agreement.schema, saved)
    if schema is None:
        text = (
            f"The --init model's preprocessing cannot be used, so its inputs change: {doubts[0]}."
        )
        return replace(agreement, warnings=(*agreement.warnings, Note(text, NoteKind.DOUBT)))
    schema, more = _label(schema, saved)
    notes = [Note(f"With the --init model, {text}.", NoteKind.DOUBT) for text in doubts + more]
    line = "The inputs are prepared as the --init model saved it, and not from these rows."
    description = "\n".join(filter(None, [agreement.description, line]))
    warnings = (*agreement.warnings, *notes)
    return replace(agreement, schema=schema, description=description, warnings=warnings)


def _table(own: Schema, saved: Schema) -> tuple[Schema | None, list[str]]:
    if own.form != "table":
        return None, ["it was trained on a table"]
    columns = {header_key(feature.name): feature for feature in own.features}
    known = {header_key(feature.name): feature for feature in saved.features}
    unused = [feature.name for key, feature in columns.items() if key not in known]
    headers = set(map(header_key, own.headers))
    if absent := [feature.name for key, feature in known.items() if key not in headers]:
        old = alike(absent[0], unused) or (unused[0] if len(unused) == 1 else "OLD")
        option = rename_option(None, old, absent[0])
        return None, [f"the data has no column {listed(absent)}. Add it empty, or give {option}"]
    doubts = []
    if blank := [feature.name for key, feature in known.items() if key not in columns]:
        doubts.append(f"these of its columns are left out or nearly empty here: {listed(blank)}")
    if unused:
        doubts.append(f"these columns are left out, as it has no input for them: {listed(unused)}")
    for key, feature in known.items():
        held = columns.get(key, feature).categories
        places = zip(held, name_places(feature.categories, held), strict=True)
        if feature.categories and (new := [category for category, place in places if place < 0]):
            doubts.append(
                f"column '{feature.name}' has no category for {listed(new)}. If it means one of "
                f"{listed(feature.categories)}, add {recode_option(None, feature.name, new[0], 'NEW')}"
            )
    earlier, now = saved.reading, own.reading
    options = [f"--missing {quoted(gap)}" for gap in earlier.missing if gap not in now.missing]
    options += [f"--recode {quoted(edit)}" for edit in earlier.recode if edit not in now.recode]
    if options := readable_entries(options):
        doubts.append(f"repeat those of its options that apply to this data: {' '.join(options)}")
    return replace(own, shape=saved.shape, features=saved.features), doubts


def _arrays(own: Schema, saved: Schema) -> tuple[Schema | None, list[str]]:
    if own.form == saved.form == "libsvm":  # whose width is only that of the last index seen
        own = replace(own, shape=saved.shape, first_index=saved.first_index)
    if own.form == "table" or own.shape[0] != saved.shape[0] or own.divisor != saved.divisor:
        return None, [f"it was trained on {saved.dtype} arrays of shape {saved.shape}"]
    if own.mean and not saved.mean:
        return None, ["it was trained without --normalize"]
    return replace(own, mean=saved.mean, deviation=saved.deviation), []


def _label(own: Schema, saved: Schema) -> tuple[Schema, list[str]]:
    if own.outcome_kind != saved.outcome_kind:
        return own, [f"the outputs change their meaning, from {saved.outcome_kind}"]
    if -1 in name_places(saved.classes, own.classes):
        change = f"from {listed(saved.classes)} to {listed(own.classes)}"
        return own, [f"the outputs change their meaning, {change}"]
    scale = {"label_mean": saved.label_mean, "label_deviation": saved.label_deviation}
    return replace(own, classes=saved.classes, **scale), []  # type: ignore[arg-type]
