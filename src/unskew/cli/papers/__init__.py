"""The command lines of four papers' own code, translated into the options of a run."""

from unskew.cli.papers import fedamd, gcfed, stratify

PAPERS = {
    "gcfed": gcfed.PAPER,
    "stratify": stratify.PAPER,
    "fedamd": fedamd.PAPER,
}
