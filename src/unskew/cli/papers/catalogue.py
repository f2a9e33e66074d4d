"""The papers whose command lines are understood, by name."""

from unskew.cli.papers import dh, fedamd, gcfed, stratify

PAPERS = {
    "gcfed": gcfed.PAPER,
    "stratify": stratify.PAPER,
    "dh": dh.PAPER,
    "fedamd": fedamd.PAPER,
}
