"""Real sites run a model's gradient hook, and give it large whole numbers as they are."""

import numpy as np
import torch

from tests.privacy.in_process import Study

MODEL = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, shape, classes):
        super().__init__(2, classes, bias=False)
        torch.nn.init.zeros_(self.weight)
        self.weight.register_hook(lambda gradient: gradient * torch.tensor([1, 0]))

    def forward(self, x):
        return super().forward((x.long() % 2 * 2 - 1).float())
"""


def test_the_hook_masks_a_column_and_the_last_digit_is_learnt(tmp_path):
    (file := tmp_path / "net.py").write_text(MODEL)
    ids = 3 * 10**9 + np.arange(100).repeat(2).reshape(100, 2)
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", x=ids, y=ids[:, 0] % 2)
    study = Study(
        tmp_path, None, "ab", [tmp_path / f"{n}.npz" for n in "ab"], model=[f"{file}:Net"]
    )
    result = study.serve(model=f"{file}:Net", method="fedavg", rounds=1, lr=0.5)
    assert result.test.accuracy == 1
    assert torch.equal(result.state_dict()["weight"] != 0, torch.tensor([[True, False]] * 2))
