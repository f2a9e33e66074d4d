"""Real sites with too few test rows for two bins of risk give no score that merging has spoilt."""

import numpy as np

from tests.privacy.in_process import Study


def test_a_perfect_model_is_not_reported_as_guessing(tmp_path):
    y = np.arange(40) % 2
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", x=(2 * y[:, None] - 1).astype("f4"), y=y)
    study = Study(tmp_path, None, "ab", [tmp_path / f"{name}.npz" for name in "ab"])
    result = study.serve(model="logreg", method="fedavg", rounds=3, lr=2)
    assert result.test.loss < 0.2
    assert (result.test.accuracy, result.test.auc) == (None, None)
    assert any("few test rows" in note for note in result.summary.notes)
