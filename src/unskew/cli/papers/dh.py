"""DH-Benchmark's command line."""

from unskew.cli.papers import common
from unskew.cli.papers.line import CommandLine, Flag, Paper, Values
from unskew.core.errors import InputError, unknown

LEFT_OVER = "it is left over from NIID-Bench, with no part in these methods"
FLAGS = (
    Flag(
        "alg",
        "pFedSV",
        "pFedSV, pFedJS, pFedgraph, FedCollab, RACE, CE, fedavg, or any other.",
        aliases=("method",),
    ),
    Flag("model", "mlp", "mlp, simple-cnn, vgg, vgg-9, vgg16, resnet, or any other."),
    common.dataset_flag(
        "mnist", "mnist, fmnist, femnist, cifar10, cifar100, svhn, a9a, rcv1, covtype"
    ),
    Flag(
        "partition",
        "homo",
        "homo, noniid-labeldir, noniid-#labelK, iid-diff-quantity, mixed, real.",
    ),
    Flag("beta", 0.5, "Dirichlet's concentration."),
    Flag("n_parties", 2, "How many clients."),
    Flag("comm_round", 50, "Rounds to train."),
    Flag("epochs", 5, "Passes over a client's rows in a round."),
    Flag("batch-size", 64, "Rows in a step."),
    Flag("optimizer", "sgd", "sgd, adam or amsgrad."),
    Flag("lr", 0.01, "The learning rate."),
    Flag("reg", 1e-5, "The L2 penalty."),
    Flag("rho", 0.0, "SGD's momentum. Unless given, it is 0.9 for all but pFedJS and fedavg."),
    Flag("sample", 1.0, "The share of the clients that train in a round."),
    Flag("is_same_initial", True, unused="the clients always start from the same weights"),
    Flag("init_seed", 1, "Decides the split, the start and all draws."),
    Flag("round_calculate", 5, "Rounds between evaluations."),
    Flag("dropout_p", 0.0, "Dropout in the MLP."),
    Flag("noise", 0.0, "The deviation of the noise at the last client."),
    Flag("noise_type", "level", unused="noise always grows by level from client to client"),
    Flag("lamda", 0.5, "pFedJS's lambda."),
    Flag("use_feature", False, "pFedJS compares features rather than labels."),
    Flag("SCFL_data_num", False, "FedCollab, CE and RACE weigh a group's clients by their rows."),
    Flag("k", 2, "pFedSV's peers."),
    Flag("K", 3, "RACE's clients in a round."),
    Flag("alpha", 0.8, "pFedGraph's alpha."),
    Flag("lam", 0.01, "pFedGraph's mu."),
    Flag("difference_measure", "all", "The layers that pFedGraph compares: all or fc."),
    Flag("train_pt", True, unused="CE's search always starts from equal preferences"),
    common.DEVICE,
    Flag("datadir", "./data", "Where the data set is kept.", aliases=("data-dir",)),
    Flag("logdir", "./logs", unused=common.IN_OUT),
    Flag("modeldir", "./models", unused=common.IN_OUT),
    Flag("log_file_name", "", unused=common.IN_OUT),
    Flag("use_projection_head", False, unused=LEFT_OVER),
    Flag("out_dim", 256, unused=LEFT_OVER),
    Flag("loss", "contrastive", unused=LEFT_OVER),
    Flag("temperature", 0.5, unused=LEFT_OVER),
    Flag("net_config", "", unused=LEFT_OVER),
)
OPTIONS = {
    "data_dir": "datadir",
    "clients": "n_parties",
    "rounds": "comm_round",
    "epochs": "epochs",
    "batch_size": "batch-size",
    "optimizer": "optimizer",
    "lr": "lr",
    "weight_decay": "reg",
    "eval_every": "round_calculate",
    "seed": "init_seed",
}
PARAMS = {
    "pfedjs": {"lam": "lamda", "use_feature": "use_feature"},
    "pfedsv": {"k": "k"},
    "race": {"K": "K"},
    "pfedgraph": {"alpha": "alpha", "mu": "lam", "layers": "difference_measure"},
}
MODELS = {
    "mlp": "mlp-small",
    "vgg": "vgg11-small",
    "vgg-9": "vgg9-small",
    "vgg16": "vgg16-small",
    "resnet": "resnet50",
}
PREPARATION: dict[str, Values] = {
    "cifar10": {"augment": True, "augmentation": ["reflect-crop", "flip"]},
    "cifar100": {"augment": True, "augmentation": ["crop", "flip", "tilt"], "normalize": True},
}
SKETCHES = {  # RACE's bits and rows
    "mnist": (6, 800),
    "fashion-mnist": (6, 800),
    "cifar10": (4, 1000),
    "svhn": (10, 3072),
    "femnist": (10, 2735),
    "a9a": (5, 521),
    "rcv1": (5, 243),
    "covtype-binary": (10, 3486),
}
WHOLE = {"homo": "iid", "real": "natural"}
BY_SHARES = {"noniid-labeldir": "dirichlet", "iid-diff-quantity": "quantity", "mixed": "mixed"}
BY_CLASSES = "noniid-#label"
TWO_CLASSES = ("a9a", "rcv1", "covtype-binary")
FEWEST_ROWS = 10


def translate(line: CommandLine) -> Values:
    method = common.renamed(line["alg"], {})
    data = common.data_name(line, covtype="covtype-binary")
    model = common.renamed(line["model"], MODELS)
    values = {
        "method": method,
        "param": _params(line, method, data),
        "data": data,
        "model": model,
        **_partition(line, data),
        **line.pick(OPTIONS),
        "per_round": _per_round(line),
        "validation_fraction": 0.2,
        **PREPARATION.get(data, {}),
        **common.device(line),
    }
    if model == "mlp-small":
        values["dropout"] = line["dropout_p"]
    if line["optimizer"].lower() == "sgd":
        values["momentum"] = (
            line["rho"] if line.has("rho") or method in ("pfedjs", "fedavg") else 0.9
        )
    if method in ("fedcollab", "ce", "race"):
        values["weighting"] = "samples" if line["SCFL_data_num"] else "uniform"
    return values


def _params(line: CommandLine, method: str, data: str) -> Values:
    params = line.pick(PARAMS.get(method, {}))
    if method == "race" and data in SKETCHES:
        params["b"], params["R"] = SKETCHES[data]
    if method == "fedcollab" and data == "cifar100":
        params["C"] = 8
    if method == "ce":
        params["groups"] = "collaborators"
    return params


def _per_round(line: CommandLine) -> int | None:
    if not 0 < line["sample"] <= 1:
        raise InputError(f"--sample cannot be {line['sample']:g}. Give a share above 0, up to 1.")
    return None if line["sample"] == 1 else max(1, int(line["sample"] * line["n_parties"]))


def _partition(line: CommandLine, data: str) -> Values:
    name, values = line["partition"].lower(), {}
    if name in WHOLE:
        spec = WHOLE[name]
    elif name in BY_SHARES:
        spec = f"{BY_SHARES[name]}:{line['beta']}"
        values = {} if name == "mixed" else {"min_size": FEWEST_ROWS}
    elif name.startswith(BY_CLASSES):
        spec = f"classes:{name.removeprefix(BY_CLASSES)}"
        if data in TWO_CLASSES and spec != "classes:1":
            line.notes.append(
                f"{data} has two classes, so each client holds one, as in DH-Benchmark."
            )
            spec = "classes:1"
    else:
        spec = _our_partition(name)
    return {"partition": f"{spec}+noise:{line['noise']}" if line["noise"] else spec, **values}


def _our_partition(text: str) -> str:
    from unskew.data.splits.partitions.spec import KINDS

    if text.partition(":")[0].partition("+")[0] not in KINDS:
        raise unknown("partition", text, [*WHOLE, *BY_SHARES, f"{BY_CLASSES}2"])
    return text


PAPER = Paper("DH-Benchmark (Li et al., arXiv:2410.07286).", FLAGS, translate)
