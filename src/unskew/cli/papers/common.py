"""What the four translations have in common."""

from collections.abc import Mapping
from pathlib import Path

from unskew.cli.papers.line import CommandLine, Flag, Values
from unskew.core.errors import unknown

SPELLINGS = {"fmnist": "fashion-mnist", "digitdg": "digits-dg", "emnist_digits": "emnist-digits"}
IN_OUT = "everything is written to --out"
DEVICE = Flag("device", "auto", "cpu, or else the best device is detected.")


def dataset_flag(default: str, theirs: str) -> Flag:
    about = f"{theirs}, or anything that `unskew run --data` takes."
    return Flag("dataset", default, about, aliases=("data",))


def data_name(line: CommandLine, covtype: str = "covtype") -> str:
    """`covtype` is our name for the version of that set which the paper means."""
    from unskew.data.readers.known.catalogue import KNOWN

    text = line["dataset"]
    name = {**SPELLINGS, "covtype": covtype}.get(text.lower(), text.lower())
    if name not in KNOWN and Path(text).name == Path(text).stem == text and not Path(text).exists():
        raise unknown("data set", text, KNOWN)
    return name if name in KNOWN else text


def is_images(data: str) -> bool:
    from unskew.data.readers.known.catalogue import KNOWN

    return bool(KNOWN[data].augmentation) if data in KNOWN else Path(data).is_dir()


def renamed(text: str, names: Mapping[str, str]) -> str:
    """Our name for a paper's method or model. Our own names and FILE.py:NAME pass through."""
    return text if ":" in text else names.get(text.lower(), text.lower())


def model_name(line: CommandLine, data: str, names: Mapping[str, str]) -> str | None:
    """A default meant for pictures gives way to one that suits other data."""
    suits = line.has("model") or (is_images(data) and data != "digits")
    return renamed(line["model"], names) if suits else None


def device(line: CommandLine) -> Values:
    if line["device"].lower() == "cpu":
        return {"device": "cpu"}
    if line["device"] != "auto":
        line.notes.append(
            f"--device {line['device']} is ignored: the device is detected. To pick among GPUs, "
            "set CUDA_VISIBLE_DEVICES."
        )
    return {}
