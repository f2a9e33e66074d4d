"""LoRA adapters on DistilBERT, for four clients with skewed shares of the topics.

    pip install transformers peft
    python examples/distilbert_lora.py

So that no text need be downloaded, the task is to tell which installed library a docstring is
from. DistilBERT is by Sanh, Debut, Chaumond and Wolf (2019), and LoRA by Hu et al. (2021).
"""

import random
import re
from importlib.util import find_spec
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import unskew

NAME = "distilbert/distilbert-base-uncased"
LIBRARIES = ("matplotlib", "pandas", "scipy", "sklearn")


def build(input_shape, num_classes, name=NAME):
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=num_classes)
    model.pre_classifier = torch.nn.Identity()  # so that the head is one small layer
    adapters = LoraConfig(
        task_type="SEQ_CLS", r=8, lora_alpha=16, target_modules=["q_lin", "v_lin"]
    )
    return get_peft_model(model, adapters)


class Sentences(torch.utils.data.Dataset):
    def __init__(self, pairs, tokenizer):
        self.pairs, self.tokenizer = pairs, tokenizer

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        text, label = self.pairs[index]
        shape = {"padding": "max_length", "truncation": True, "max_length": 16}
        return {**self.tokenizer(text, return_token_type_ids=False, **shape), "label": label}


def first_lines(library, count):
    files = Path(find_spec(library).origin).parent.rglob("*.py")
    code = "".join(file.read_text("utf-8") for file in files if "tests" not in file.parts)
    lines = sorted(set(re.findall(r':\n +"""\s*([A-Z][a-z]+(?: [a-z]+,?){5,}\.)\n', code)))
    return [(line, library) for line in random.Random(0).sample(lines, count)]


if __name__ == "__main__":
    pairs = [pair for library in LIBRARIES for pair in first_lines(library, 200)]
    result = unskew.run(
        data=Sentences(pairs, AutoTokenizer.from_pretrained(NAME)),
        model=build,
        clients=4,
        partition="dirichlet:3",
        rounds=4,
        epochs=1,
        batch_size=8,
        optimizer="adam",
        lr=0.002,
        out="runs/distilbert-lora",
    )
    print(result)
