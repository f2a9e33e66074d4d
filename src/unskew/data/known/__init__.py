"""The data sets that are known by name."""

from unskew.data.known.catalogue import KNOWN
from unskew.data.known.entry import KnownDataset, KnownTable

__all__ = ["KNOWN", "KnownDataset", "KnownTable"]
