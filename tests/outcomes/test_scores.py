import numpy as np
import pytest
import torch
from sklearn import metrics

from unskew.outcomes.classification import Classification


def full_scores(logits, y):
    return Classification(tuple(map(str, range(logits.shape[1])))).scores(logits, y)


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_equal_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    y = rng.integers(classes, size=300)
    logits = torch.tensor(rng.normal(size=(8, classes)))[
        (y + rng.integers(3, size=300)) % 8
    ]  # ties
    p = logits.softmax(1).numpy()
    scores = full_scores(logits, y)
    assert scores["accuracy"] == metrics.accuracy_score(y, p.argmax(1))
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, p.argmax(1))
    )
    assert scores["loss"] == pytest.approx(metrics.log_loss(y, p))
    expected = metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr")
    assert scores["auc"] == pytest.approx(expected)


def test_undefined_scores_are_none():
    assert full_scores(torch.zeros(0, 2), np.zeros(0, int)).values == {}
    assert full_scores(torch.eye(2), np.array([1, 1]))["auc"] is None
    assert full_scores(torch.full((2, 2), torch.nan), np.array([0, 1])).values == {
        "accuracy": 0,
        "loss": None,
    }
