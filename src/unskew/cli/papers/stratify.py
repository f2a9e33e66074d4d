"""Stratify's command line, for both of its modes."""

from unskew.cli.papers import common
from unskew.cli.papers.line import CommandLine, Flag, Paper, Values
from unskew.core.errors import InputError

HOLD = "labelOrDomainPerClientHold"
FLAGS = (
    common.dataset_flag("mnist", "mnist, cifar10, cifar100, tinyimagenet, covtype, pacs, digitdg"),
    Flag(HOLD, 0, "Classes or domains at each client; 0 for Dirichlet(0.5)."),
    Flag("dirichlet", 0.0, unused=f"--{HOLD} 0 selects Dirichlet(0.5), and --partition any other"),
    Flag("client_num", 5, "How many clients."),
    Flag("uniform_SLS", False, "Schedule every label equally often."),
    Flag("uniformClientSelection", True, "Draw a label's holders equally; with 0, by their rows."),
    Flag("epochs", 30, "Schedules to run."),
    Flag("batch_size", 128, "Rows in a step, over all clients; 1 selects single-sample mode."),
    Flag("augmentation", False, "Augment training images."),
    Flag("optimizer", "adam", "adam or sgd."),
    Flag("lr", 0.001, "The learning rate, or its peak."),
    Flag("weight_decay", 0.0, "The L2 penalty."),
    Flag("momentum", 0.0, "SGD's momentum."),
    Flag("eps", 1e-8, "Adam's epsilon."),
    Flag("lr_scheduler", False, "The one-cycle schedule, in batch mode."),
    Flag("grad_clip", 0.0, "A bound on each element of the gradient; 0 for none."),
    Flag("resultFilePath", "result.txt", unused=common.IN_OUT),
    Flag("start_port", 5000, unused="the clients are simulated", aliases=("startport",)),
)
MODELS = {  # in batch mode, in single-sample mode
    "cifar10": ("resnet9", "cnn-10"),
    "cifar100": ("resnet9", "cnn-100"),
    "tinyimagenet": ("resnet18-imagenet", None),
    "pacs": ("cnn-pacs", "cnn-pacs"),
    **dict.fromkeys(("mnist", "fashion-mnist", "digits-dg"), ("lenet", "lenet")),
    "covtype-pair": ("mlp-deep", "mlp-deep"),
}
CENTRED = ("cifar10", "cifar100", "tinyimagenet")
WITH_DOMAINS = ("pacs", "digits-dg")


def translate(line: CommandLine) -> Values:
    data, single = common.data_name(line, covtype="covtype-pair"), line["batch_size"] == 1
    model = MODELS.get(data, (None, None))[single]
    if data in MODELS and model is None and "model" not in line.own:
        raise InputError(
            f"Stratify has no single-sample model for {data}. Raise --batch_size, or name a --model "
            "without BatchNorm."
        )
    params = {
        "schedule": "uniform" if line["uniform_SLS"] else "proportional",
        "selection": "uniform" if line["uniformClientSelection"] else "weighted",
        "clip": line["grad_clip"],
    }
    if not single:
        params["lr_schedule"] = "one-cycle" if line["lr_scheduler"] else "constant"
    return {
        "method": "stratify-single" if single else "stratify",
        "param": params,
        "data": data,
        "model": model,
        "partition": _partition(line[HOLD], data in WITH_DOMAINS or "domain" in line.own),
        **line.pick({"clients": "client_num", "rounds": "epochs"}),
        **{name: line[name] for name in ("batch_size", "optimizer", "lr", "weight_decay")},
        **_optimiser(line),
        "normalize": data in CENTRED,
        **_augmentation(line, data),
    }


def _partition(held: int, by_domain: bool) -> str:
    if held == 0:
        return "domain-dirichlet:0.5" if by_domain else "dirichlet:0.5"
    return f"{'domains' if by_domain else 'classes'}:{held}"


def _optimiser(line: CommandLine) -> Values:
    if line["optimizer"].lower() == "sgd":
        return {"momentum": line["momentum"]}
    if line["eps"] == 0:
        line.notes.append("--eps 0 is taken as 1e-8: with 0, a zero gradient gives NaN.")
    return {"eps": line["eps"] or 1e-8}


def _augmentation(line: CommandLine, data: str) -> Values:
    if not (common.is_images(data) and line["augmentation"]):
        return {}
    if data in ("mnist", "digits-dg"):
        line.notes.append("--augmentation is ignored: it would only mirror these digits.")
        return {}
    if data == "tinyimagenet":
        line.notes.append("Images are cropped and flipped, but the authors' AugMix is left out.")
    return {"augment": True, "augmentation": ["flip", "reflect-crop"] if data in CENTRED else None}


PAPER = Paper("Stratify (Wong, Lim and Chan, arXiv:2504.13462).", FLAGS, translate)
