"""Command-line flags made from a config class, so that each option is defined once."""

import inspect
from collections.abc import Callable, Container
from typing import Annotated, Any, TypeVar, get_origin

import typer
from pydantic.fields import FieldInfo

from unskew.options.fields import (
    ANALYSIS,
    DATA,
    ENGINE,
    METHOD,
    MODEL,
    PRIVACY,
    SITES,
    SPLIT,
    TRAINING,
    OptionSet,
    is_switch,
)
from unskew.options.sites import SiteOptions

Command = TypeVar("Command", bound=Callable[..., None])

GROUPS = (SITES, ANALYSIS, METHOD, DATA, SPLIT, MODEL, TRAINING, PRIVACY, ENGINE)
SYNONYMS = {"methods": ["--method"], "seeds": ["--seed"]}


def with_flags(
    options: type[OptionSet],
    without: Container[str] = SiteOptions.model_fields,
    also: type[OptionSet] = OptionSet,
) -> Callable[[Command], Command]:
    """Give a command's `**options` a flag for each field of `options` and of `also`.

    Values stay text for pydantic.
    """

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]
        every = options.model_fields | also.model_fields
        fields = sorted(every.items(), key=lambda f: GROUPS.index(_extra(f[1])["group"]))
        flags = [_flag(name, field) for name, field in fields if name not in without]
        command.__dict__["__signature__"] = inspect.Signature([*own, *flags])
        command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    flag, about = name.replace("_", "-"), field.description or ""
    kind: Any = list[str] if get_origin(field.annotation) in (list, dict) else str
    names = [f"--{flag}", *SYNONYMS.get(name, [])]
    if is_switch(field):
        kind, names = bool, [f"--{flag}/--no-{flag}"]
    elif field.default not in (None, [], {}):
        defaults = field.default if isinstance(field.default, list) else [field.default]
        about += f" Default: {', '.join(map(str, defaults))}."
    option = typer.Option(
        *names,
        help=about,
        metavar=_extra(field)["placeholder"] or None,
        rich_help_panel=_extra(field)["group"],
        show_default=False,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _extra(field: FieldInfo) -> Any:
    return field.json_schema_extra
