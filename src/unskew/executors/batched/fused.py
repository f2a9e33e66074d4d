"""A joint gradient as one ordinary pass over the joined rows, which is exact for BatchNorm too."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unskew.core.streams import torch_stream
from unskew.core.weights import Update
from unskew.data.loader import BatchLoader
from unskew.executors.jobs import JointPart
from unskew.training.runner import ModelRunner, draw_mask


def fused_gradients(
    shares: list[JointPart], loader: BatchLoader, runner: ModelRunner
) -> list[tuple[Update, float]]:
    """The first site's part is the whole sum, and the others' are zero."""
    rows = [share.request.rows for share in shares]
    if loader.is_random:
        batches = [loader.batch(share.request.rows, share.seed) for share in shares]
        x, y = map(torch.cat, zip(*batches, strict=True))
    else:
        x, y = loader.batch(np.concatenate(rows), 0)
    runner.begin_step([shares[0].seed])
    mode = runner.mode()
    generators: list[torch.Generator] = []
    whole_mask = mode.mask

    def joined_mask(like: Tensor, shape: Sequence[int], keep: float) -> Tensor:
        """The masks that the sites would have drawn for their own rows."""
        if shape[0] != len(x):
            return whole_mask(like, shape, keep)
        if not generators:
            generators.extend(torch_stream(share.seed, like.device) for share in shares)
        pairs = zip(rows, generators, strict=True)
        return torch.cat([draw_mask(like, (len(own), *shape[1:]), keep, g) for own, g in pairs])

    mode.mask = joined_mask  # type: ignore[method-assign]
    total, loss = runner.summed_gradient(shares[0].request.weights, x, y, "train", mode)
    flat = total.params.flat
    nothing = total.with_params(total.params.like(flat.new_zeros(()).expand_as(flat)))
    return [(total, loss), *[(nothing, 0.0)] * (len(shares) - 1)]
