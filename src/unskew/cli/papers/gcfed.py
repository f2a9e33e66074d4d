"""GC-Fed's command line."""

from unskew.cli.papers import common
from unskew.cli.papers.line import CommandLine, Flag, Paper, Values
from unskew.options.fields import split_commas

FLAGS = (
    Flag("algorithm", "fedavg", "One of its 13 methods, or any other.", aliases=("method",)),
    Flag("model", "cnn", "mlp, cnn, vgg11, resnet18, or any other."),
    common.dataset_flag("cifar10", "emnist, cifar10, cifar100, tinyimagenet"),
    Flag("data_dir", "./data", "Where the data set is looked for and downloaded to."),
    Flag("seed", 42, "Decides the split, the start and all draws."),
    Flag("lr", 0.01, "The learning rate."),
    Flag("lr_decay", 1.0, "Multiplies the rate each round."),
    Flag("momentum", 0.0, "SGD's momentum."),
    Flag("weight_decay", 0.0, "The L2 penalty."),
    Flag("batch_size", 50, "Rows in a step."),
    Flag("epochs", 10, "Passes over a client's rows in a round."),
    Flag("noniid", 0.1, "Dirichlet's alpha."),
    Flag("num_clients", 100, "How many clients."),
    Flag("selected_clients", 5, "Clients in a round."),
    Flag("rounds", 100, "Rounds to train."),
    Flag("send_gradients", False, unused="updates always travel, as if it were set"),
    Flag("fedprox_mu", 0.1, "fedprox's mu."),
    Flag("feddyn_alpha", 0.1, "feddyn's alpha."),
    Flag("fedntd_tau", 1.0, "fedntd's tau."),
    Flag("fedntd_beta", 1.0, "fedntd's beta."),
    Flag("fedlc_calibration_temp", 0.1, "fedlc's tau."),
    Flag("feddecorr_coef", 0.1, "feddecorr's coef; GC-Fed's code has 0.001."),
    Flag("fedsol_rho", 1.0, "fedsol's rho."),
    Flag("fedacg_beta", 0.001, "fedacg's beta."),
    Flag("fedacg_server_momentum", 0.85, "fedacg's server momentum."),
    Flag("gc_target_layer", "", "Clients do not centralize the tensors whose names contain this."),
    Flag("gc_layer_lambda", 0.9, "If given without a target: the share that clients centralize."),
    Flag("project_name", "", "The Weights & Biases project, if you add --track wandb."),
    Flag("desc", "default", unused="a tracked run is named after --out"),
    Flag("log_file", "training.log", unused=common.IN_OUT),
    Flag("criterion", "cross-entropy", unused="the loss is always cross-entropy"),
    common.DEVICE,
)
SAME = ("data_dir", "seed", "lr", "lr_decay", "momentum", "weight_decay", "batch_size", "epochs")
PARAMS = {
    "fedprox": {"mu": "fedprox_mu"},
    "feddyn": {"alpha": "feddyn_alpha"},
    "fedntd": {"tau": "fedntd_tau", "beta": "fedntd_beta"},
    "fedlc": {"tau": "fedlc_calibration_temp"},
    "feddecorr": {"coef": "feddecorr_coef"},
    "fedsol": {"rho": "fedsol_rho"},
    "fedacg": {"beta": "fedacg_beta", "server_momentum": "fedacg_server_momentum"},
}


def translate(line: CommandLine) -> Values:
    method, data = common.renamed(line["algorithm"], {}), common.data_name(line)
    values = {
        "method": method,
        "param": _params(line, method),
        "data": data,
        "model": common.model_name(line, data, {}),
        "partition": f"dirichlet:{line['noniid']}",
        **line.pick(
            {"clients": "num_clients", "per_round": "selected_clients", "rounds": "rounds"}
        ),
        **{name: line[name] for name in SAME},
        "optimizer": "sgd",
        "weighting": "uniform",
        **common.device(line),
    }
    if common.is_images(data):
        values |= {"normalize": True, "augment": True}
    if data == "emnist":  # they mirror the images as stored, on their side
        values |= {
            "min_size": 62,
            "augmentation": ["crop", "vertical-flip"],
        }
    if line.has("project_name"):
        _name_project(line)
    return values


def _name_project(line: CommandLine) -> None:
    project, trackers = line["project_name"], split_commas(line.own.get("track", ""))
    if "wandb" in trackers:
        line.own["track"] = [f"wandb:{project}" if name == "wandb" else name for name in trackers]
    else:
        line.notes.append(
            "--project_name is ignored: nothing is sent unless you add --track wandb."
        )


def _params(line: CommandLine, method: str) -> Values:
    if method == "feddecorr" and not line.has("feddecorr_coef"):
        line.notes.append(
            "feddecorr's coef is 0.1, as its own authors have it. For GC-Fed's default, add "
            "--feddecorr_coef 0.001."
        )
    if method != "gcfed":
        return line.pick(PARAMS.get(method, {}))
    if line["gc_target_layer"]:
        return {"gc_target_layer": line["gc_target_layer"]}
    if line.has("gc_layer_lambda"):
        return {"gc_layer_lambda": line["gc_layer_lambda"]}
    line.notes.append(
        "The target is the last linear layer, as in the authors' runs. Their flags' defaults spare "
        "only its bias; for that, add --gc_layer_lambda 0.9."
    )
    return {}


PAPER = Paper("GC-Fed (Seo, Catak, Rong, Hong and Kim, arXiv:2503.13180).", FLAGS, translate)
