"""FedAMD's command line."""

from unskew.cli.papers import common
from unskew.cli.papers.line import CommandLine, Flag, Paper, Values
from unskew.core.errors import InputError

FLAGS = (
    Flag("method", "FedAvg", "FedAvg, FedAMD, SCAFFOLD, FedPAGE, BVRLSGD, or any other."),
    common.dataset_flag("fmnist", "fmnist, emnist_digits"),
    Flag(
        "model", "LeNet", "LeNet, LR, MLP, CNN, AlexNet, VGG, ResNet18 to ResNet152, or any other."
    ),
    Flag("num-clients", 20, "How many clients."),
    Flag("num-part", 10, "Clients in a round."),
    Flag("T", 200, "Rounds to train."),
    Flag("K", 10, "Local steps."),
    Flag("bsz", 64, "Rows in a step."),
    Flag("fullbsz", 0, "Rows in a large batch; 0 for all of a client's."),
    Flag("lr", 0.01, "The clients' learning rate."),
    Flag("lr-global", 1.0, "The server's step size."),
    Flag("pr", 0.2, "Below 1, the chance of being an anchor. From 2, the anchor rounds' period."),
    *(Flag(f"opt{name}", False, f"Take that chance from formula ({name}).") for name in "abc"),
    Flag("non-iid", False, "Partition by classes, or with --dirichlet by Dirichlet shares."),
    Flag("classes", 2, "Classes at each client."),
    Flag("dirichlet", False, "With --non-iid, partition by Dirichlet shares."),
    Flag("dir-alpha", 0.1, "Dirichlet's alpha."),
    Flag("seed", 2022, "Decides the split, the start and all draws."),
    Flag("root", "", "Where the data set is kept. Default: your cache.", aliases=("data-dir",)),
    Flag("gpu-idx", 4, unused="the device is detected; to pick a GPU, set CUDA_VISIBLE_DEVICES"),
    Flag("ts", False, unused="the authors deprecated this schedule, and --pr sets the others"),
    Flag("pathological", False, unused="--non-iid alone partitions by classes"),
    Flag("presplit", False, unused="it does nothing in the authors' code either"),
)
OPTIONS = {
    "clients": "num-clients",
    "per_round": "num-part",
    "rounds": "T",
    "steps": "K",
    "batch_size": "bsz",
    "lr": "lr",
    "seed": "seed",
}
MODELS = {
    "lenet": "simple-cnn",
    "mlp": "mlp-100",
    **dict.fromkeys(("logisticregression", "logistic", "lr"), "logreg"),
    **{name: f"{name}-fedamd" for name in ("alexnet", "vgg")},
    **{f"resnet{layers}": f"resnet{layers}-fedamd" for layers in (18, 34, 50, 101, 152)},
}
FEWEST_DIRICHLET_ROWS = 10


def translate(line: CommandLine) -> Values:
    method, data = common.renamed(line["method"], {"bvrlsgd": "bvr-lsgd"}), common.data_name(line)
    is_emnist = data.startswith("emnist")
    halved = is_emnist and method != "bvr-lsgd"
    models = {**MODELS, "cnn": "cnn-emnist" if is_emnist else "cnn-dropout"}
    return {
        "method": method,
        "param": _params(line, method, is_emnist),
        "data": data,
        "data_dir": line["root"] or None,
        "model": common.model_name(line, data, models),
        **_partition(line),
        **line.pick(OPTIONS),
        "lr_halvings": [line["T"] // 2, 3 * line["T"] // 4] if halved else None,
        "optimizer": "sgd",
        "momentum": 0,
        "weighting": "uniform",
        "normalize": data == "fashion-mnist",
    }


def _partition(line: CommandLine) -> Values:
    if not line["non-iid"]:
        return {"partition": "iid"}
    if line["dirichlet"]:
        return {"partition": f"dirichlet:{line['dir-alpha']}", "min_size": FEWEST_DIRICHLET_ROWS}
    return {"partition": f"balanced-classes:{line['classes']}"}


def _params(line: CommandLine, method: str, is_emnist: bool) -> Values:
    from unskew.methods.catalogue import find_method

    flags = {"large_batch": "fullbsz", "server_lr": "lr-global"}
    taken = find_method(method).model_fields
    params = line.pick({name: flag for name, flag in flags.items() if name in taken})
    if "server_lr" not in taken and line["lr-global"] != 1:
        raise InputError(f"{method} always takes a server step of 1. Drop --lr-global.")
    if method == "fedamd":
        params |= _schedule(line)
    if method == "fedpage":
        params["q"] = 0.2 if is_emnist else 0.5
        if not line.has("lr-global"):
            line.notes.append(
                "For FedPAGE --lr-global is a true learning rate, and its default of 1 is rarely "
                "right. Try --lr times --K."
            )
    return params


def _schedule(line: CommandLine) -> Values:
    formulas = [name for name in "abc" if line[f"opt{name}"]]
    if len(formulas) > 1:
        raise InputError("--opta, --optb and --optc are different schedules. Keep one.")
    if formulas:
        return {"formula": formulas[0]}
    if 0 < line["pr"] < 1:
        return {"p": line["pr"]}
    if 2 <= line["pr"] < float("inf"):
        return {"tau": int(line["pr"])}
    raise InputError(
        f"--pr {line['pr']:g} would never make an anchor. Give a chance between 0 and 1, or a "
        "period of 2 or more."
    )


PAPER = Paper("FedAMD (Wu, Guo, Qu, He, Liu and Gao, arXiv:2206.05891).", FLAGS, translate)
