"""The data sets that are known by name."""

from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.readers.known.entry import KnownDataset, KnownTable

__all__ = ["KNOWN", "KnownDataset", "KnownTable"]
