"""The command lines of four papers' own code, translated into the options of a run."""

from unskew.cli.papers import dh, fedamd, gcfed, stratify

PAPERS = {
    "gcfed": gcfed.PAPER,
    "stratify": stratify.PAPER,
    "dh": dh.PAPER,
    "fedamd": fedamd.PAPER,
}
