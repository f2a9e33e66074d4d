"""The options of a comparison. Nothing here may import torch."""

from unskew.study.config import PARTITION_HELP, Options
from unskew.study.fields import METHOD, SPLIT, TRAINING, Names, Seeds, option


class CompareConfig(Options):
    methods: Names = option(
        ["local", "fedavg", "fedprox", "scaffold", "gcfed", "pooled"],
        METHOD,
        "A,B",
        "The methods to compare: names or FILE.py:CLASS.",
        min_length=1,
    )
    partition: Names = option([], SPLIT, "SPEC", f"{PARTITION_HELP} Repeat it for several.")
    seeds: Seeds = option([0], TRAINING, "0,1,2", "One run for each seed.", min_length=1)
