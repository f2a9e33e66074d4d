"""The outcome with a time for each row, at which an event was seen or observation ended."""

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import record
from unskew.outcomes.base import Metric, Outcome
from unskew.outcomes.concordance import Concordance, Pairs
from unskew.outcomes.cox import EVENT, summed_cox_loss

if TYPE_CHECKING:
    import pandas

WHOLE_SITE = 1024  # rows in a batch, as an event is compared only with the rows drawn with it


class CoxLoss(Metric):
    name, title, is_share, every_round = "loss", "loss", False, True
    greater_is_better, bounds = False, (0, math.inf)

    def score(self, output: Tensor, y: np.ndarray) -> float | None:
        loss = float(Survival().loss(output.double(), torch.from_numpy(y)))
        return max(loss, 0) if math.isfinite(loss) else None


@record(tag="unskew:Survival")
class Survival(Outcome):
    """A label is a time, an event code and a stratum. The output is the log relative hazard."""

    kind, main, n_outputs, chance_loss = "survival", "c_index", 1, math.log(WHOLE_SITE)
    metrics: ClassVar = {"c_index": Concordance(), "pairs": Pairs(), "loss": CoxLoss()}
    defaults: ClassVar = {"batch_size": WHOLE_SITE}

    @property
    def bands(self) -> list[str]:
        return ["censored", "event"]

    def band_of(self, y: np.ndarray) -> np.ndarray:
        return y[:, EVENT].astype(np.int64)

    def strata(self, y: np.ndarray) -> np.ndarray:
        return self.band_of(y)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return summed_cox_loss(output[:, 0], y) / len(y)

    def to_frame(self, output: Tensor) -> "pandas.DataFrame":
        import pandas as pd  # slow to import

        return pd.DataFrame({"prediction": output[:, 0].double().numpy()})
