"""Real sites with data sets of their own, and a model that is mostly frozen."""

from contextlib import closing

import torch

from tests.processes import NO_RULES, Network
from unskew.api.serve import serve

STUDY = """
import torch
from torch import nn

class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.words = torch.randint(1, 7, (count, 4))

    def __len__(self):
        return len(self.words)

    def __getitem__(self, index):
        return {"words": self.words[index], "age": torch.randn(1), "label": index % 2}

def a():
    return Rows(10)

def b():
    return Rows(15)

class Net(nn.Module):
    def __init__(self, shapes, classes):
        super().__init__()
        self.base = nn.Sequential(nn.EmbeddingBag(7, 3000), nn.BatchNorm1d(3000), nn.Linear(3000, 3))
        self.base.requires_grad_(False).eval()
        self.head = nn.Linear(3 + shapes["age"][0], classes)

    def forward(self, words, age):
        assert words.all()  # the coordinator has no rows to try it on, and zeros will not do
        return {"logits": self.head(torch.cat([self.base(words), age], 1))}
"""


def test_they_train_as_simulated_ones_do(run, tmp_path):
    (file := tmp_path / "study.py").write_text(STUDY)
    study = {"model": f"{file}:Net", "method": "fedavg", "rounds": 2, "batch_size": 4}
    study["min_cell"] = 0
    with closing(Network(tmp_path, None, "ab", NO_RULES)) as sites:
        joined = [
            sites.join(n, "--model", study["model"], data=f"{file}:{n}", models=[]) for n in "ab"
        ]
        served = serve(out=tmp_path / "served", quiet=True, **sites.place, **study)
        assert [site.status() for site in joined] == [0, 0]
    simulated = run(data=[f"{file}:a", f"{file}:b"], **study)
    torch.testing.assert_close(served.state_dict(), simulated.state_dict())
