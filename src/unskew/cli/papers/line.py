"""A paper's flags, and one command line parsed by them. The originals all use argparse."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from unskew.core.errors import InputError, unknown
from unskew.options.run import RunConfig

Values = dict[str, Any]
OWN_SWITCHES = {"--print": "Print the config and train nothing.", "--quiet": "Show no progress."}


@dataclass(frozen=True)
class Flag:
    """The default's type is the flag's. `unused` says why a flag never has an effect here."""

    name: str
    default: bool | int | float | str
    about: str = ""
    unused: str = ""
    aliases: tuple[str, ...] = ()

    @property
    def spellings(self) -> list[str]:
        names = [self.name, self.name.replace("_", "-"), self.name.replace("-", "_"), *self.aliases]
        return [f"--{name}" for name in dict.fromkeys(names)]


@dataclass(frozen=True)
class Paper:
    about: str
    flags: Sequence[Flag]
    translate: Callable[["CommandLine"], Values]


class CommandLine:
    """Remembers which flags the translation looks up, so that none is dropped in silence."""

    def __init__(self, name: str, paper: Paper, words: Sequence[str]) -> None:
        self._flags = {flag.name: flag for flag in paper.flags}
        parsed = _parse(name, paper, words)
        self._given = {key: parsed.pop(key) for key in self._flags if key in parsed}
        self._read: set[str] = set()
        self.own: Values = {key.removeprefix("own "): value for key, value in parsed.items()}
        self.notes: list[str] = []

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self._given.get(name, self._flags[name].default)

    def has(self, name: str) -> bool:
        return name in self._given

    def pick(self, names: Mapping[str, str]) -> Values:
        """For each option, the value of the flag that is named for it."""
        return {option: self[flag] for option, flag in names.items()}

    def ignored(self) -> list[str]:
        unread = [self._flags[name] for name in self._given if name not in self._read]
        reason = "it has no part in a run with these flags"
        return [f"--{flag.name} is ignored: {flag.unused or reason}." for flag in unread]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.removeprefix('argument ')}. See {self.prog} --help.")


def _parse(name: str, paper: Paper, words: Sequence[str]) -> Values:
    parser = _Parser(
        f"unskew paper {name}",
        "%(prog)s [FLAGS] [--out DIR] [--print]",
        paper.about,
        "Any other option of `unskew run`, such as --workers, overrides what these flags say.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    known: list[str] = []

    def add(*names: str, **how: Any) -> None:
        if free := [name for name in names if name not in known]:
            known.extend(free)
            parser.add_argument(*free, **how)

    for flag in paper.flags:
        how: Values = {"dest": flag.name, "type": type(flag.default)}
        if isinstance(flag.default, bool):
            how |= {"type": switch, "nargs": "?", "const": True}
        first, *others = flag.spellings
        shown = "" if isinstance(flag.default, bool) else type(flag.default).__name__.upper()
        add(first, **how, metavar=shown or "0|1", help=_help(flag))
        add(*others, **how, help=argparse.SUPPRESS)
    add("--out", metavar="DIR", help="The folder for the results. Default: a new one in runs/.")
    add("--copy", metavar="PATH", help="Your own copy of --dataset, to train on by its recipe.")
    for own, about in OWN_SWITCHES.items():
        add(own, *["-q"] * (own == "--quiet"), action="store_true", help=about)
    for option, field in RunConfig.model_fields.items():
        action = "append" if option == "param" else "store"
        how = {"action": argparse.BooleanOptionalAction if field.annotation is bool else action}
        add(f"--{option.replace('_', '-')}", **how, dest=f"own {option}", help=argparse.SUPPRESS)
    parsed, strays = parser.parse_known_args(words)
    if strays:
        originals = [flag.spellings[0] for flag in paper.flags]
        raise unknown(f"flag of {name}", strays[0].partition("=")[0], originals)
    return vars(parsed)


def switch(text: str) -> bool:
    """The originals write switches in several ways: alone, with 0 or 1, with True or False."""
    if text.lower() not in ("0", "1", "false", "true"):
        raise ValueError(text)
    return text.lower() in ("1", "true")


def _help(flag: Flag) -> str:
    if flag.unused:
        return f"Ignored: {flag.unused}."
    default = int(flag.default) if isinstance(flag.default, bool) else flag.default
    return flag.about + (f" Default: {default}." if default != "" else "")
