"""MkDocs hooks for the pages that come from the code, or from files outside this folder."""

import html
import posixpath
import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

import unskew
from unskew.cli.main import app

ROOT = Path(__file__).parents[1]
TOP_PAGES = {
    "index.md": "README.md",
    "changelog.md": "CHANGELOG.md",
    "contributing.md": "CONTRIBUTING.md",
}
LINK = re.compile(r"(?<=\]\()(?!http)[^)#\s]+")
USE = ["run", "compare", "resume", "read", "diagnose", "measure", "load", "evaluate"]
USE += ["describe", "estimate"]
RESULTS = ["RunResult", "Comparison", "Diagnosis", "EvaluationResult", "Predictor", "RoundEnd"]
RESULTS += ["DescribeResult", "EstimateResult", "InputError"]
NO_ENTRY = ["__version__"]


def on_files(files, config):
    pages = {name: (ROOT / path).read_text("utf-8") for name, path in TOP_PAGES.items()}
    sources = {
        path
        for name, text in [
            *pages.items(),
            *((file.src_uri, file.content_string) for file in files.documentation_pages()),
        ]
        for target in LINK.findall(text)
        if _in_site(path := _in_repository(target, name)).startswith("source/")
    }
    pages |= {_in_site(path): _listing(path) for path in sources}
    pages |= {"commands.md": _commands(), "python.md": _python()}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, page, **_):
    """The pages are written to be read in the repository too."""
    name = page.file.src_uri

    def link(found):
        target = _in_site(_in_repository(found[0], name))
        return posixpath.relpath(target, posixpath.dirname(name) or ".")

    # Python-Markdown needs no escape for a bar within a cell's code, and would show it.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace("\\|", "|"), markdown)
    return markdown if name.startswith("source/") else LINK.sub(link, markdown)


def _in_repository(target, page):
    folder = posixpath.dirname(TOP_PAGES.get(page, f"docs/{page}"))
    return posixpath.normpath(posixpath.join(folder, target))


def _in_site(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return next((name for name, top in TOP_PAGES.items() if top == path), f"source/{path}.md")


def _listing(path):
    language = {".py": "python", ".toml": "toml", ".cff": "yaml"}.get(Path(path).suffix, "text")
    return f"# `{path}`\n\n````{language}\n{(ROOT / path).read_text('utf-8')}````\n"


def _python():
    rest = [name for name in unskew.__all__ if name not in USE + RESULTS + NO_ENTRY]
    lines = [
        "# Python API",
        "Each name is imported from `unskew`. The options are [the commands'](commands.md), with "
        "`_` for `-`. [What stays stable](api.md) lists the members that a program may rely on.",
    ]
    for title, names in {"Functions": USE, "Results": RESULTS, "Writing a method": rest}.items():
        lines.append(f"## {title}")
        for name in names:
            inherited = "\n    options: {inherited_members: true}" * (name in RESULTS)
            lines.append(f"::: unskew.api.public.{name}{inherited}")
    return "\n\n".join(lines)


def _commands():
    lines = ["# Commands", "`unskew COMMAND --help` prints the same."]
    listed = {}  # a group of options that commands share is given once
    for name, command in typer.main.get_command(app).commands.items():
        groups = {}
        shown = [param for param in command.params if not getattr(param, "hidden", False)]
        for param in shown:
            groups.setdefault(getattr(param, "rich_help_panel", None), []).append(_row(param))
        words = [_spelling(param) for param in shown if param.param_type_name == "argument"]
        usage = " ".join(["unskew", name, "[OPTIONS]", *words])
        lines += [f"## {name}", _text(command.help), f"```text\n{usage}\n```"]
        for group, rows in groups.items():
            first = listed.setdefault((group, *rows), name)
            if group and first != name:
                lines.append(f"**{group}**: as for [`{first}`](#{first}).")
            else:
                lines.append("\n".join([f"| {group or 'Option'} | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(lines)


def _spelling(param):
    if param.param_type_name == "argument":
        word = param.metavar or param.name.upper()
        return word if param.required else f"[{word}]"
    names = ", ".join([*param.opts, *param.secondary_opts])
    return names if param.is_flag else f"{names} {param.metavar or 'VALUE'}"


def _row(param):
    default = f" Default: {param.default}." if param.default and param.show_default else ""
    about = f"{param.help or ''}{default}{' Required.' * param.required}"
    return f"| `{_spelling(param)}` | {_text(about)} |"


def _text(plain):
    return re.sub(r"([|*_\[\]])", r"\\\1", html.escape(" ".join(plain.split()), quote=False))
