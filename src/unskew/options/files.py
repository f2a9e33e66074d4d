"""Options in TOML files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from unskew.core import plugins
from unskew.core.errors import InputError
from unskew.core.files import check_format, read_toml, write_atomic
from unskew.data.splits.partitions.spec import OWN_FUNCTION
from unskew.options.fields import Scope
from unskew.options.run import RunConfig
from unskew.options.sites import JoinOptions
from unskew.options.upgrade import upgraded_config
from unskew.options.variants import split_models, split_variant

FORMAT = 2
PATHS = {*RunConfig.within(Scope.PATH), *JoinOptions.within(Scope.PATH)}
PLAN_ONLY = {"purpose", "schema", "formula", "describe", "diagnose", "methods", "cohort", "sites"}
IN_MEMORY = "<python> "  # marks an object that was passed to the Python API


def read_config(path: Path | str) -> dict[str, Any]:
    """A file's options. Its relative paths start from its own folder."""
    values: dict[str, Any] = {}
    for key, value in read_toml(path, "config file").items():
        name = key.strip().lower().replace("-", "_")
        name = "param" if name == "params" else name
        if name in values:
            raise InputError(f"The config file {path} sets '{name}' twice. Keep one.")
        values[name] = value
    check_format(stored_format := values.pop("format", FORMAT), FORMAT, path)
    if stored_format == 1:
        values = upgraded_config(values)
    return anchored(values, Path(path).parent)


def read_site_options(path: Path | str | None, flags: Mapping[str, Any]) -> JoinOptions:
    """Return a site's options: those in its TOML file, if it has one, under the `flags`."""
    given = anchored({key: v for key, v in flags.items() if v is not None}, Path.cwd())
    stored = read_config(path) if path else {}
    if planned := sorted(stored.keys() & PLAN_ONLY):
        raise InputError(
            f"{path} sets '{planned[0]}', as a study's plan does, where the site's own options "
            "belong. Give a plan with --plan, as in `unskew join site.toml --plan plan.toml`, or "
            "first, as in `unskew check plan.toml site.toml`."
        )
    if given.keys() & {"address", "mailbox"}:  # each takes the other's place
        stored = {key: v for key, v in stored.items() if key not in ("address", "mailbox")}
    return JoinOptions.of(stored | given)


def write_config(path: Path, values: Mapping[str, Any]) -> None:
    write_atomic(path, config_text(values))


def config_text(values: Mapping[str, Any]) -> str:
    return tomli_w.dumps({"format": FORMAT, **_without_none(values)})


def anchored(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """`values` with absolute paths, so that they mean the same from any folder."""
    from unskew.data.readers.known.catalogue import KNOWN

    def path(text: str) -> str:
        if set(text) & set("\b\t\n\f\r"):  # TOML reads "records\new" as two lines
            raise InputError(
                f"The path {text!r} is misread. Write / in place of \\, on Windows too."
            )
        return str((base / Path(text).expanduser()).resolve())

    def data(text: str) -> str:
        if not text.strip():  # as a path, it would be the whole folder
            raise InputError("The option 'data' is empty. Name a data set, a file or a folder.")
        is_name = text in KNOWN or not (set(text) & set("./\\") or (base / text).exists())
        return text if is_name else path(text)

    def code(text: str) -> str:
        file = plugins.file_of(text)
        return text if file is None else f"{path(str(file))}:{text.rpartition(':')[2]}"

    def joined(text: str) -> str:
        return "+".join(map(code, plugins.parts_of(text, base)))

    def codes(text: str) -> str:
        entries = (split_variant(part.strip()) for part in text.split(","))
        return ",".join((f"{name}=" if name else "") + joined(method) for name, method in entries)

    def models(text: str) -> str:
        return ",".join(map(code, split_models(text)))

    def partitions(text: str) -> str:
        found = [(part, OWN_FUNCTION.fullmatch(part.strip())) for part in text.split(",")]
        return ",".join(code(own["function"]) + own["rest"] if own else part for part, own in found)

    changes = dict.fromkeys(("out", *PATHS), path)
    changes |= dict.fromkeys(RunConfig.within(Scope.CODE), code)
    changes |= {"data": data, "method": joined, "methods": codes, "model": models}
    changes |= {"own_metric": codes, "partition": partitions}
    return {k: _each_text(v, changes[k]) if k in changes else v for k, v in values.items()}


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) and not value.startswith(IN_MEMORY) else value


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if value is not None
    }
