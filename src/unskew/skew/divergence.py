"""pFedJS's measure: the Jensen-Shannon divergence between sites' labels, or their features."""

import numpy as np
import scipy  # its parts load on first use
from numpy.typing import ArrayLike

from unskew.federation.server import Federation
from unskew.federation.site import Site, task
from unskew.skew.features import Histograms
from unskew.skew.withholding import cell_limit, countable_labels, filled_in


def js_divergences(counts: ArrayLike) -> np.ndarray:
    """Between all pairs of sites, from 0 to ln 2, after adding one to each count.

    `counts` are by site and class, or by site, feature and bin for the mean over the features.
    """
    smoothed = np.asarray(counts, np.float64) + 1
    shares = (smoothed / smoothed.sum(-1, keepdims=True)).reshape(len(smoothed), -1)
    entropy = scipy.special.entr(shares).sum(1)
    upper = np.zeros((len(shares), len(shares)))
    for site, own in enumerate(shares):
        later = slice(site + 1, None)
        mixed = scipy.special.entr((own + shares[later]) / 2).sum(1)
        upper[site, later] = mixed - (entropy[site] + entropy[later]) / 2
    histograms = shares.shape[1] // smoothed.shape[-1]
    return np.maximum(upper + upper.T, 0) / histograms


def js_distances(counts: ArrayLike) -> np.ndarray:
    """√(J/2) for the divergences J of `counts`."""
    return np.sqrt(js_divergences(counts) / 2)


def feature_distances(histograms: Histograms) -> np.ndarray:
    """As `js_distances`, for the features whatever the class."""
    return js_distances(histograms.counts.sum(1))


def reported_label_counts(fed: Federation) -> np.ndarray:
    """Ask for the training rows by site and class. Real sites leave out their small cells."""
    return np.stack(list(fed.ask(_count_labels, fed.sites).values()))


def label_counts(fed: Federation) -> np.ndarray:
    """Count the training rows by site and class, with any withheld ones filled in."""
    return filled_in(reported_label_counts(fed), np.array(fed.sizes))


@task
def _count_labels(site: Site) -> np.ndarray:
    labels = site.labels[countable_labels(site, cell_limit(site))]
    return np.bincount(site.outcome.band_of(labels), minlength=len(site.outcome.bands))
