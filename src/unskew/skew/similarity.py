"""pFedGraph's measure: the cosine between the changes that sites made to one initial model."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from unskew.core.weights import Weights
from unskew.skew.blocks import Blocks


def cosine_similarities(
    models: Mapping[int, Weights], initial: Weights, tensors: list[str] | None = None
) -> np.ndarray:
    """Over all trainable parameters or the named `tensors`. A model that has not moved scores 0."""

    def change(site: int) -> Tensor:
        moved = models[site].params - initial.params
        return torch.cat([moved[name].reshape(-1) for name in tensors]) if tensors else moved.flat

    blocks, products = Blocks(list(models), change), np.zeros((len(models), len(models)))
    for rows, left in blocks:
        for columns, right in blocks:
            products[rows, columns] = (left @ right.T).cpu().numpy()
    lengths = np.sqrt(products.diagonal())
    lengths[lengths == 0] = 1
    cosines = (products / np.outer(lengths, lengths)).clip(-1, 1)
    np.fill_diagonal(cosines, 1)
    return cosines
