"""Stores a release's files in the repository, and restores them for a test.

The folder in which they were made is stored as @ROOT@. No key is kept, and no site's seed.
"""

import shutil
from pathlib import Path

HERE = Path(__file__).parent
ADDRESS = "127.0.0.1:17443"  # where every stored coordinator listens
DOUBLES, SINGLES = 1e-9, 1e-4  # another processor rounds otherwise
WITH_PATHS = (".toml", ".json", ".md")


def replace_in(file, old, new):
    file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def store(root, target, *left_out):
    """Copy `root` to `target`, without the files named in `left_out`."""
    ignore = shutil.ignore_patterns("certs", "seed", ".lock", "__pycache__", *left_out)
    shutil.copytree(root, target, ignore=ignore)
    for file in target.rglob("*"):
        if file.suffix in WITH_PATHS:
            replace_in(file, str(root), "@ROOT@")
        elif file.suffix == ".html":  # large, and only its presence is ever read
            file.write_text("<!doctype html>\n")


def restore(version, folder):
    """Copy a version's files into `folder`, as if they had been made there."""
    root = Path(shutil.copytree(HERE / version, folder / version))
    for file in root.rglob("*"):
        if file.suffix in WITH_PATHS:
            replace_in(file, "@ROOT@", root.as_posix())
    return root


def plant_seed(state, name):
    """Give a site's state folder a seed that follows from the site's name."""
    Path(state, "seed").write_bytes(name.encode() * 32)
