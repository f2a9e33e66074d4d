import shlex
import tomllib
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from tests.helpers import needed
from unskew import InputError
from unskew.cli.main import app
from unskew.cli.papers.catalogue import PAPERS
from unskew.cli.papers.translation import translate
from unskew.data.dataset import Rows
from unskew.data.readers.known.catalogue import DEBIAN_FASHION, KNOWN

PUBLISHED = {
    "gcfed": "--algorithm gcfed --project_name GCFED --lr 0.01 --momentum 0.9 --weight_decay 0.00001 "
    "--batch_size 50 --epochs 5 --noniid 0.1 --selected_clients 5 --rounds 800 --num_clients 100 "
    "--seed 40 --model cnn --dataset cifar10 --send_gradients --gc_target_layer fc2",
    "stratify": "--dataset mnist --labelOrDomainPerClientHold 5 --client_num 3 --epochs 1 "
    "--batch_size 64 --optimizer adam",
    "dh": "--model=simple-cnn --dataset=cifar10 --alg=pFedSV --lr=0.01 --batch-size=64 --epochs=10 "
    "--n_parties=10 --rho=0.9 --comm_round=50 --partition=noniid-labeldir --beta=0.5 --SCFL_data_num",
    "fedamd": "--method FedAMD --dataset fmnist --non-iid --num-clients 100 --num-part 20 --pr 2",
}
MEANT = {
    "gcfed": "method=gcfed gc_target_layer=fc2 data=cifar10 model=cnn partition=dirichlet:0.1 "
    "clients=100 per_round=5 rounds=800 epochs=5 batch_size=50 lr=0.01 momentum=0.9 "
    "weight_decay=1e-05 seed=40 weighting=uniform augment=True normalize=True",
    "stratify": "method=stratify data=mnist model=lenet partition=classes:5 clients=3 rounds=1 "
    "batch_size=64 optimizer=adam lr=0.001 eps=1e-08 schedule=proportional selection=uniform",
    "dh": "method=pfedsv k=2 data=cifar10 model=simple-cnn partition=dirichlet:0.5 min_size=10 "
    "clients=10 rounds=50 epochs=10 batch_size=64 momentum=0.9 weight_decay=1e-05 eval_every=5 "
    "seed=1 validation_fraction=0.2 augmentation=reflect-crop,flip",
    "fedamd": "method=fedamd tau=2 server_lr=1.0 large_batch=0 data=fashion-mnist model=simple-cnn "
    "partition=balanced-classes:2 clients=100 per_round=20 rounds=200 steps=10 batch_size=64 "
    "momentum=0.0 seed=2022 weighting=uniform",
}
# Every flag of the originals, at its default there.
ORIGINAL = {
    "gcfed": "--algorithm fedavg --model cnn --dataset cifar10 --data_dir ./data --seed 42 --lr 0.01 "
    "--lr_decay 1.0 --momentum 0.0 --weight_decay 0.0 --batch_size 50 --epochs 10 --noniid 0.1 "
    "--num_clients 100 --selected_clients 5 --rounds 100 --send_gradients --fedprox_mu 0.1 "
    "--feddyn_alpha 0.1 --fedntd_tau 1.0 --fedntd_beta 1.0 --fedlc_calibration_temp 0.1 "
    "--feddecorr_coef 0.001 --fedsol_rho 1.0 --fedacg_beta 0.001 --fedacg_server_momentum 0.85 "
    "--gc_target_layer '' --gc_layer_lambda 0.9 --project_name GCFED --desc default "
    "--log_file training.log --criterion cross-entropy --device mps",
    "stratify": "--dataset mnist --labelOrDomainPerClientHold 0 --dirichlet 0 --client_num 5 "
    "--uniform_SLS 0 --uniformClientSelection 1 --epochs 30 --batch_size 128 --augmentation 0 "
    "--optimizer adam --lr 0.001 --weight_decay 0 --momentum 0 --eps 0 --lr_scheduler 0 "
    "--grad_clip 0 --resultFilePath result.txt --start_port 5000 --startport 5000",
    "dh": "--alg pFedSV --model mlp --dataset mnist --partition homo --beta 0.5 --n_parties 2 "
    "--comm_round 50 --epochs 5 --batch-size 64 --optimizer sgd --lr 0.01 --reg 1e-5 --sample 1 "
    "--is_same_initial 0 --init_seed 1 --round_calculate 5 --dropout_p 0 --noise 0 "
    "--noise_type level --lamda 0.5 --use_feature 0 --SCFL_data_num 0 --k 2 --K 3 --alpha 0.8 "
    "--lam 0.01 --difference_measure all --train_pt True --device cuda:0 --datadir ./data/ "
    "--logdir ./logs/ --modeldir ./models/ --log_file_name x --use_projection_head False "
    "--out_dim 256 --loss contrastive --temperature 0.5 --net_config 1,2",
    "fedamd": "--num-clients 20 --num-part 10 --T 200 --K 10 --bsz 64 --fullbsz 0 --lr 0.01 "
    "--lr-global 1 --pr 0.2 --method FedAvg --dataset fmnist --model LeNet --dirichlet "
    "--dir-alpha 0.1 --classes 2 --seed 2022 --root '' --gpu-idx 4 --ts --opta --optb --optc "
    "--pathological --presplit",
}
BRIEFLY = {
    "gcfed": "--rounds 1 --epochs 1 --selected_clients 2",
    "stratify": "",
    "dh": "--comm_round 1 --epochs 1 --n_parties 3",
    "fedamd": "--T 2 --K 2 --num-clients 10 --num-part 3",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unskew(line):
    return CliRunner().invoke(app, shlex.split(line))


def translated(line):
    name, *words = shlex.split(line)
    return translate(name, words)


def assert_has(options, wanted):
    flat = {**options, **options["param"]}
    texts = {k: ",".join(map(str, v)) if isinstance(v, list) else str(v) for k, v in flat.items()}
    pairs = dict(pair.split("=") for pair in wanted.split())
    assert {key: texts.get(key, "None") for key in pairs} == pairs


@pytest.mark.parametrize("name", PAPERS)
def test_the_published_command_prints_its_config_and_does_nothing_else(name, tmp_path):
    result = unskew(f"paper {name} {PUBLISHED[name]} --print --out unused")
    assert result.exit_code == 0, result.output
    assert_has(tomllib.loads(result.stdout), MEANT[name])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("gcfed", "crop,flip"),
        ("stratify --augmentation 1", "flip,reflect-crop"),
        ("dh", "reflect-crop,flip"),
    ],
)
def test_a_copy_of_a_known_data_set_gets_its_recipe(name, steps, tmp_path):
    (tmp_path / "mine.npz").touch()
    known = translated(f"{name} --dataset cifar10").options
    copied = translated(f"{name} --dataset cifar10 --copy mine.npz").options
    assert_has(copied, f"data={tmp_path / 'mine.npz'} augment=True augmentation={steps}")
    same = known.keys() - {"data"}
    assert {key: copied[key] for key in same} == {key: known[key] for key in same}
    assert "--copy PATH" in " ".join(translated(f"{name} --dataset mine.npz").notes)
    with pytest.raises(InputError, match="known data set that was copied"):
        translated(f"{name} --dataset mine.npz --copy mine.npz")


@pytest.fixture(scope="module")
def few_clothes(tmp_path_factory):
    needed(DEBIAN_FASHION)
    whole = KNOWN["fashion-mnist"].load(tmp_path_factory.mktemp("data"))
    train, test = (Rows(rows.x[:300], rows.y[:300]) for rows in (whole.train, whole.test))
    return replace(whole, train=train, test=test)


@pytest.mark.parametrize("name", PAPERS)
def test_it_trains_as_its_printed_config_does(name, few_clothes, tmp_path, monkeypatch):
    short = replace(KNOWN["fashion-mnist"], files=(), read=lambda: few_clothes, cached=False)
    monkeypatch.setitem(KNOWN, "fashion-mnist", short)
    line = f"paper {name} {PUBLISHED[name]} {BRIEFLY[name]} --dataset fmnist --workers 1 -q"
    (tmp_path / "printed.toml").write_text(unskew(f"{line} --print").stdout)
    for command in (f"{line} --out first", "run printed.toml -q --out second"):
        result = unskew(command)
        assert result.exit_code == 0, result.output
    first, second = (
        (tmp_path / out / "predictions.safetensors").read_bytes() for out in ("first", "second")
    )
    assert first == second


@pytest.mark.parametrize("name", PAPERS)
def test_every_original_flag_is_taken_and_the_defaults_are_theirs(name):
    assert translated(f"{name} {ORIGINAL[name]}").options == translated(name).options


@pytest.mark.parametrize("name", PAPERS)
def test_a_flag_changes_the_run_or_is_reported(name):
    plain = translated(f"{name} {PUBLISHED[name]}").options
    for flag in PAPERS[name].flags:
        if isinstance(flag.default, str) and not flag.unused:
            continue
        if isinstance(flag.default, bool):
            value = int(not (flag.default or f"--{flag.name}" in PUBLISHED[name].split()))
        else:
            value = flag.default + 7 if isinstance(flag.default, int) else 0.37
        line = translated(f"{name} {PUBLISHED[name]} --{flag.name} {value}")
        reported = any(note.startswith(f"--{flag.name} is ignored") for note in line.notes)
        assert reported != (line.options != plain), flag.name


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("gcfed --algorithm gcfed", "gc_target_layer=None gc_layer_lambda=None"),
        ("gcfed --algorithm gcfed --gc_layer_lambda 0.5", "gc_layer_lambda=0.5"),
        ("gcfed --algorithm fedlc --fedlc_calibration_temp 2", "tau=2.0"),
        ("gcfed --algorithm fedacg", "beta=0.001 server_momentum=0.85"),
        ("gcfed --algorithm fedprox --param mu=3 --device cpu", "mu=3 device=cpu"),
        ("gcfed --dataset emnist --model mlp", "min_size=62 augmentation=crop,vertical-flip"),
        ("gcfed --project_name P --track tensorboard,wandb", "track=tensorboard,wandb:P"),
        ("gcfed --dataset adult", "model=None augment=None"),
        ("gcfed --no-augment --engine serial", "augment=False engine=serial"),
        ("stratify --batch_size 1 --dataset cifar10", "method=stratify-single model=cnn-10"),
        ("stratify --dataset cifar100 --augmentation 1", "model=resnet9 augment=True"),
        (
            "stratify --dataset digitdg --augmentation 1",
            "partition=domain-dirichlet:0.5 augment=None",
        ),
        ("stratify --dataset pacs --labelOrDomainPerClientHold 1", "partition=domains:1"),
        ("stratify --dataset covtype", "data=covtype-pair model=mlp-deep"),
        (
            "stratify --uniform_SLS 1 --uniformClientSelection 0",
            "schedule=uniform selection=weighted",
        ),
        ("stratify --lr_scheduler 1 --grad_clip 0.01", "lr_schedule=one-cycle clip=0.01"),
        ("stratify --optimizer sgd", "momentum=0.0"),
        ("dh --alg pFedJS --use_feature", "momentum=0.0 lam=0.5 use_feature=True"),
        ("dh --alg pFedgraph --difference_measure fc", "momentum=0.9 mu=0.01 layers=fc"),
        ("dh --alg FedCollab --dataset cifar100", "weighting=uniform normalize=True"),
        ("dh --alg CE --SCFL_data_num", "weighting=samples groups=collaborators"),
        ("dh --alg RACE --dataset covtype --K 2", "data=covtype-binary K=2 b=10 R=3486"),
        ("dh --partition noniid-#label3 --noise 0.1", "partition=classes:3+noise:0.1"),
        ("dh --partition noniid-#label2 --dataset a9a", "partition=classes:1"),
        (
            "dh --partition real --dataset femnist --model vgg",
            "partition=natural model=vgg11-small",
        ),
        ("dh --alg fedavg --n_parties 10 --sample 0.3", "per_round=3"),
        ("fedamd --method FedAMD", "p=0.2 tau=None partition=iid"),
        ("fedamd --method FedAMD --pr 3.7 --lr-global 2", "tau=3 server_lr=2.0"),
        ("fedamd --method FedAMD --optc", "formula=c p=None"),
        ("fedamd --method BVRLSGD --fullbsz 600", "method=bvr-lsgd large_batch=600"),
        ("fedamd --method FedPAGE --dataset emnist_digits --model CNN", "q=0.2 model=cnn-emnist"),
        ("fedamd --dataset emnist_digits --T 10", "lr_halvings=5,7"),
        ("fedamd --method SCAFFOLD --lr-global 0.5", "server_lr=0.5 lr_halvings=None"),
        ("fedamd --non-iid --dirichlet", "partition=dirichlet:0.1 min_size=10"),
    ],
)
def test_what_flags_mean(line, wanted):
    assert_has(translated(line).options, wanted)


@pytest.mark.parametrize(
    ("paper", "models"),
    [
        (
            "fedamd",
            "LeNet=simple-cnn LR=logreg MLP=mlp-100 CNN=cnn-dropout AlexNet=alexnet-fedamd "
            "VGG=vgg-fedamd ResNet18=resnet18-fedamd ResNet34=resnet34-fedamd "
            "ResNet50=resnet50-fedamd ResNet101=resnet101-fedamd ResNet152=resnet152-fedamd",
        ),
        ("gcfed", "mlp=mlp cnn=cnn vgg11=vgg11 resnet18=resnet18"),
        (
            "dh",
            "mlp=mlp-small simple-cnn=simple-cnn vgg=vgg11-small vgg-9=vgg9-small vgg16=vgg16-small "
            "resnet=resnet50",
        ),
    ],
    ids=["fedamd", "gcfed", "dh"],
)
def test_each_of_the_authors_model_names_means_their_network(paper, models):
    for theirs, ours in (pair.split("=") for pair in models.split()):
        assert translated(f"{paper} --model {theirs}").options["model"] == ours


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gcfd", "Did you mean 'gcfed'"),
        ("gcfed --num_client 3", "Did you mean '--num_clients'"),
        ("gcfed --lr fast", "--lr: invalid float value: 'fast'"),
        ("gcfed --dataset cifar11", "Unknown data set"),
        ("gcfed --algorithm fedprox --fedprox_mu -1", "'mu' cannot be -1"),
        ("gcfed --model vgg", "Did you mean 'vgg11'"),
        ("stratify --dataset tinyimagenet --batch_size 1", "no single-sample model"),
        ("dh --alg pFedVS", "Unknown method"),
        ("dh --partition noniid-labeldri", "Did you mean 'noniid-labeldir'"),
        ("dh --partition noniid-#labelx", "Give a whole number"),
        ("fedamd --method FedAMD --pr 1", "never make an anchor"),
    ],
)
def test_mistakes_get_one_message(line, message):
    result = unskew(f"paper {line} --print")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("name", PAPERS)
def test_help_lists_every_flag(name):
    result = unskew(f"paper {name} --help")
    assert result.exit_code == 0
    assert all(f"--{flag.name} " in result.stdout for flag in PAPERS[name].flags)
