"""The options that say where the rows are and how to read them. Nothing here may import torch."""

from pydantic import PositiveInt

from unskew.study.fields import DATA, Names, OptionSet, Repeated, option


class DataOptions(OptionSet):
    data: Repeated = option(
        ["digits"],
        DATA,
        "NAME|PATH",
        "A known data set or an .npz file. Repeat it for one file a site.",
        min_length=1,
    )
    data_dir: str | None = option(
        None, DATA, "DIR", "Where known data sets are kept. Default: your cache folder."
    )
    test: str | None = option(None, DATA, "PATH", "A separate test file.")
    label: str | None = option(None, DATA, "COL", "The column to predict, by name or number.")
    site: str | None = option(None, DATA, "COL", "The column that names each row's site.")
    domain: str | None = option(None, DATA, "COL", "The column that names each row's domain.")
    drop: Names = option([], DATA, "A,B", "Columns to leave out.")
    normalize: bool = option(False, DATA, "", "Standardise each channel or column.")
    image_size: PositiveInt | None = option(
        None,
        DATA,
        "PIXELS",
        "The side to which images in folders are brought. Default: by their sizes.",
    )
