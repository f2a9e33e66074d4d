"""A new head on a frozen, pretrained ResNet-50, for five clients with skewed shares of the classes.

    pip install transformers
    python examples/resnet50_head.py

The images are from Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017). The model is that of He, Zhang,
Ren and Sun (2016), as Microsoft publishes it.
"""

import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoModelForImageClassification

import unskew

URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
DEBIAN = Path("/usr/share/datasets/fashion-mnist")
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def build(input_shape, num_classes, name="microsoft/resnet-50"):
    model = AutoModelForImageClassification.from_pretrained(name)
    model.requires_grad_(False)  # frozen and in eval(), so its BatchNorm statistics stay too
    width = model.config.hidden_sizes[-1]
    model.classifier = nn.Sequential(
        nn.Flatten(), nn.LayerNorm(width), nn.Linear(width, num_classes)
    )
    return model


class Clothes(torch.utils.data.Dataset):
    def __init__(self, part, count, augment):
        self.images = read(f"{part}-images-idx3-ubyte.gz")[16:].view(-1, 1, 28, 28)[:count]
        self.labels = read(f"{part}-labels-idx1-ubyte.gz")[8:][:count]
        self.augment = augment

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = F.interpolate(self.images[index][None] / 255, 64, mode="bilinear")[0]
        if self.augment and torch.rand(()) < 0.5:
            image = image.flip(2)
        return {"pixel_values": (image - MEAN) / DEVIATION, "labels": self.labels[index]}


def read(name):
    path = DEBIAN / name if DEBIAN.is_dir() else Path(torch.hub.get_dir()) / f"fashion-{name}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(URL + name, path)
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8))


if __name__ == "__main__":
    result = unskew.run(
        data=Clothes("train", 1000, augment=True),
        test=Clothes("t10k", 300, augment=False),
        model=build,
        clients=5,
        partition="dirichlet:0.5",
        rounds=3,
        epochs=1,
        batch_size=16,
        lr=0.02,
        momentum=0,
        out="runs/resnet50-head",
    )
    print(result)
