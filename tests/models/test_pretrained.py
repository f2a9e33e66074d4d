"""The examples' models, at a tiny size and from a folder, held to plain PyTorch."""

import runpy
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.utils.data import StackDataset

from tests.models.plain import FULL_BATCHES, LABELS, ROWS, WORDS, assert_same_state, seeded, trained

ONE_SITE = {"clients": 1, "partition": "iid", "test_fraction": 0, **FULL_BATCHES}


def example(name):
    return runpy.run_path(f"{Path(__file__).parents[2]}/examples/{name}.py")["build"]


def saved_names(result):
    return list(load_file(result.folder / "model.safetensors"))


def test_the_examples_train_only_their_new_parts(run, tmp_path):
    """One test, since the imports take far longer than the training."""
    import transformers

    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[64, 128], depths=[1, 2])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "resnet")
    build = seeded(partial(example("resnet50_head"), None, 3, tmp_path / "resnet"))
    images = torch.randn(ROWS, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    result = run(data=StackDataset(pixel_values=images, labels=LABELS), model=build, **ONE_SITE)
    assert_same_state(result.state_dict(), trained(build(), lambda model: model(images).logits))
    assert {name.partition(".")[0] for name in saved_names(result)} == {"classifier"}

    sizes = {"vocab_size": 99, "dim": 32, "hidden_dim": 32, "n_layers": 1, "n_heads": 2}
    no_dropout = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    config = transformers.DistilBertConfig(**sizes, **no_dropout)
    transformers.DistilBertModel(config).save_pretrained(tmp_path / "bert")
    build = seeded(partial(example("distilbert_lora"), None, 3, tmp_path / "bert"))
    text = {"input_ids": WORDS, "attention_mask": (WORDS.cumsum(1) < 15).long()}
    result = run(data=StackDataset(**text, label=LABELS), model=build, **ONE_SITE)
    assert_same_state(result.state_dict(), trained(build(), lambda model: model(**text).logits))
    assert all("lora_" in name or "modules_to_save" in name for name in saved_names(result))
    assert result.cost.bytes_up == sum(p.nbytes for p in build().parameters() if p.requires_grad)
