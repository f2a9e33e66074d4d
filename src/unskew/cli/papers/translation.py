"""From a paper's command line to a checked config."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unskew.cli.papers.catalogue import PAPERS
from unskew.cli.papers.line import CommandLine, Values
from unskew.core.errors import InputError, unknown
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.splits.partitions.spec import parse
from unskew.methods.catalogue import configure, find_method
from unskew.models.catalogue import find_model
from unskew.options.files import anchored
from unskew.options.run import PER_METHOD, RunConfig, merged


@dataclass(frozen=True)
class Translation:
    options: Values
    notes: list[str]
    out: str | None
    quiet: bool
    only_print: bool


def translate(name: str, words: Sequence[str]) -> Translation:
    """No data is touched, so that --print works anywhere."""
    if name not in PAPERS:
        raise unknown("paper", name, PAPERS)
    line = CommandLine(name, PAPERS[name], words)
    translated, own = PAPERS[name].translate(line), line.own
    out, quiet, only_print = (own.pop(key, None) for key in ("out", "quiet", "print"))
    if copy := own.pop("copy", None):
        translated = _on_copy(translated, own, copy)
    elif translated["data"] not in KNOWN:
        line.notes.append(
            "A path gets no known data set's model or augmentation. If it holds a copy of one, "
            "write --dataset NAME --copy PATH."
        )
    values = merged(translated, own)
    config = RunConfig.of(anchored(values, Path.cwd()))
    _check_names(config)
    return Translation(
        config.given(), line.notes + line.ignored(), out, bool(quiet), bool(only_print)
    )


def _on_copy(translated: Values, own: Values, copy: str) -> Values:
    """Point a known data set's recipe at the rows in `copy`."""
    if translated["data"] not in KNOWN:
        raise InputError("With --copy, --dataset names the known data set that was copied.")
    values = translated | {"data": copy}
    if (translated | own).get("augment") and not translated.get("augmentation"):
        values["augmentation"] = KNOWN[translated["data"]].augmentation
    return values


def _check_names(config: RunConfig) -> None:
    kind = find_method(config.method)
    others = set(PER_METHOD) - set(kind.model_fields)
    params = {key.rpartition(".")[2]: value for key, value in config.param.items()}
    configure(kind, config.method, {k: v for k, v in params.items() if k not in others})
    parse(config.partition or "iid")
    if config.model:
        find_model(config.model)
