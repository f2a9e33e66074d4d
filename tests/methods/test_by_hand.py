"""Client rules, personal models and composed methods, against plain PyTorch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from tests.methods.by_hand import (
    BODY,
    HEAD,
    INITIAL,
    OPTIONS,
    RATE,
    ROWS,
    Tensors,
    assert_models,
    counts,
    descended,
    features,
    gradient,
    logits,
    loss,
    mean,
    plain,
)

SITES = range(3)


def federated(train, rounds=2):
    model = INITIAL
    for _ in range(rounds):
        model = mean([train(model, site) for site in SITES])
    return model


def contrast(w, shared, last, site):
    h = features(w, site)
    pair = torch.stack([F.cosine_similarity(h, features(m, site)) for m in (shared, last)], 1)
    return F.cross_entropy(pair / 0.5, torch.zeros(len(h), dtype=torch.int64))


def sharp(function, w):
    uphill = gradient(function, w)
    return gradient(function, w + uphill * (0.1 / uphill.dot(uphill).sqrt()))


def test_moon(run):
    last = {}

    def train(model, site):
        def whole(w):
            return loss(w, site) + (contrast(w, model, last[site], site) if site in last else 0)

        last[site] = descended(model, partial(gradient, whole))
        return last[site]

    assert_models(run(**OPTIONS, method="moon"), federated(train))


def test_fedsam(run):
    expected = federated(lambda m, site: descended(m, partial(sharp, lambda w: loss(w, site))))
    assert_models(run(**OPTIONS, method="fedsam"), expected)


@pytest.mark.parametrize(
    ("method", "param", "change"),
    [
        ("fedrs", {"alpha": 0.3}, lambda n, z: torch.where(n > 0, z, 0.3 * z)),
        ("fedlc", {"floor": 0.5}, lambda n, z: z - 0.1 * n.clamp(min=0.5) ** -0.25),
    ],
)
def test_logits_of_absent_classes(method, param, change, run):
    def train(model, site):
        changed = partial(loss, site=site, change=partial(change, counts(site)))
        return descended(model, partial(gradient, changed))

    assert any(0 in counts(site) for site in SITES)
    assert_models(run(**OPTIONS, method=method, param=param), federated(train))


@pytest.mark.parametrize(("method", "private"), [("fedper", HEAD), ("lg-fedavg", BODY)])
def test_private_tensors_stay_and_a_site_that_sat_out_gets_the_newest(
    method, private, run, tmp_path
):
    (schedule := tmp_path / "schedule.json").write_text("[[0, 1], [0, 2]]")
    model, own = INITIAL, [INITIAL.only(private)] * 3
    for cohort in ([0, 1], [0, 2]):
        ends = [descended(Tensors(model | own[s]), partial(plain, site=s)) for s in cohort]
        for site, end in zip(cohort, ends, strict=True):
            own[site] = end.only(private)
        model = mean(ends)
    result = run(**OPTIONS, method=method, schedule=schedule)
    assert_models(result, [model | mine for mine in own])
    shared = sum(tensor.nbytes for name, tensor in INITIAL.items() if name not in private)
    assert result.cost.bytes_up == result.cost.bytes_down == 4 * shared
    assert not (result.folder / "model.safetensors").exists()


def test_fedrep_freezes_against_weight_decay(run):
    def step_of(names, site):
        return lambda w: (plain(w, site) + w * 0.1).only(names)

    heads = [INITIAL.only(HEAD)] * 3

    def train(model, site):
        start = descended(Tensors(model | heads[site]), step_of(HEAD, site), 1)
        heads[site] = start.only(HEAD)
        return descended(start, step_of(BODY, site))

    model = federated(train)
    result = run(**OPTIONS | {"weight_decay": 0.1}, method="fedrep")
    assert_models(result, [model | head for head in heads])


def test_fedbabu(run):
    model = federated(lambda m, site: descended(m, lambda w: plain(w, site).only(BODY)))
    result = run(**OPTIONS, method="fedbabu")
    assert_models(result, model)
    assert_models(result, [descended(model, partial(plain, site=site), 5) for site in SITES])


def test_ditto(run):
    own = [INITIAL] * 3

    def train(model, site):
        own[site] = descended(own[site], lambda v: plain(v, site) + (v - model))
        return descended(model, partial(plain, site=site))

    result = run(**OPTIONS, method="ditto")
    assert_models(result, federated(train))
    assert_models(result, own)


def test_apfl(run):
    own = [(INITIAL, 0.5)] * 3

    def train(w, site):
        for _ in range(2):
            v, alpha = own[site]
            q = plain(v * alpha + w * (1 - alpha), site)
            own[site] = v - q * (RATE * alpha), (alpha - RATE * q.dot(v - w)).clamp(0, 1)
            w = w - plain(w, site) * RATE
        return w

    model = federated(train)
    assert_models(run(**OPTIONS, method="apfl"), [v * a + model * (1 - a) for v, a in own])


def test_pfedme(run):
    own = {}

    def train(model, site):
        u = w = model
        for _ in range(2):
            for _ in range(5):
                u = u - (plain(u, site) + u * 0.1 + (u - w) * 15) * 0.01
            w = w - (w - u) * (RATE * 15)
        own[site] = u
        return model + (w - model) * 0.5

    options = OPTIONS | {"weight_decay": 0.1, "momentum": 0.9}
    result = run(**options, method="pfedme", param={"server_lr": 0.5})
    assert_models(result, federated(train))
    assert_models(result, list(own.values()))


def test_fedrod(run):
    heads = [INITIAL.only(HEAD) * 0] * 3

    def train(w, site):
        for _ in range(2):
            heads[site] -= plain(w + heads[site], site).only(HEAD) * RATE
            w -= gradient(lambda at: loss(at, site, lambda z: z + counts(site).log()), w) * RATE
        return w

    model = federated(train)
    assert_models(run(**OPTIONS, method="fedrod"), [model + head for head in heads])


def test_fedala(run):
    last, blends = {}, {}

    def start(model, site):
        mine = last[site].items()
        return Tensors(model | {k: u + blends[site][k] * (model[k] - u) for k, u in mine})

    def train(model, site):
        if site in last:
            passes = 1 if site in blends else 11  # the losses have settled by then
            blend = blends.setdefault(site, {k: torch.ones_like(INITIAL[k]) for k in HEAD})
            for _ in range(passes):
                g = plain(start(model, site), site)
                for k in HEAD:
                    blend[k] = (blend[k] - 30 * g[k] * (model[k] - last[site][k])).clamp(0, 1)
            model = start(model, site)
        end = descended(model, partial(plain, site=site))
        last[site] = end.only(HEAD)
        return end

    model = federated(train, rounds=3)
    result = run(**OPTIONS | {"rounds": 3}, method="fedala", param={"sample": 1, "ala_lr": 30})
    assert_models(result, [start(model, site) for site in SITES])


@pytest.mark.parametrize("weighting", ["uniform", "samples"])
def test_fedproto(weighting, run):
    own, prototypes = [INITIAL] * 3, None

    def whole(site, w):
        pull = 0 if prototypes is None else F.mse_loss(features(w, site), prototypes[ROWS[site][1]])
        return loss(w, site) + pull

    for _ in range(2):
        own = [descended(own[s], partial(gradient, partial(whole, s))) for s in SITES]
        held = [[features(own[s], s)[ROWS[s][1] == k] for s in SITES] for k in range(3)]
        if weighting == "uniform":
            held = [[rows.mean(0, keepdim=True) for rows in parts if len(rows)] for parts in held]
        prototypes = torch.stack([torch.cat(parts).mean(0) for parts in held])
    result = run(**OPTIONS | {"weighting": weighting}, method="fedproto")
    for site in SITES:
        nearness = -torch.cdist(features(own[site], site), prototypes).square() / 4
        found = logits(result.state_dict(str(site)), site)
        torch.testing.assert_close(found.softmax(1), nearness.softmax(1))


def test_every_slot_at_once(run):
    """The correction, the control variates and Adam know only the body."""
    zeros = INITIAL.only(BODY) * 0
    body, control, m, v = INITIAL.only(BODY), zeros, zeros, zeros
    heads, controls, last = [INITIAL.only(HEAD)] * 3, [zeros] * 3, {}

    def centred(g):
        return Tensors({k: t - t.mean(-1, keepdim=True) for k, t in g.items()})

    def train(site):
        start = Tensors(body | heads[site])

        def whole(w):
            scaled = loss(w, site, lambda z: torch.where(counts(site) > 0, z, z / 2))
            return scaled + contrast(w, start, last.get(site, start), site)

        end = descended(start, lambda w: centred(sharp(whole, w) + control - controls[site]))
        last[site], heads[site] = end, end.only(HEAD)
        update = end.only(BODY) - body
        change = update * (-1 / (2 * RATE)) - control
        controls[site] += change
        return update, change

    for _ in range(2):
        update, change = (mean(list(replies)) for replies in zip(*map(train, SITES), strict=True))
        control, update = control + change, centred(update * 0.5)
        m = m * 0.9 + update * 0.1
        v = v * 0.99 + Tensors({k: t**2 for k, t in update.items()}) * 0.01
        body += Tensors({k: 0.01 * m[k] / (v[k].sqrt() + 0.001) for k in m})
    tuned = [Tensors(body | heads[s]) for s in SITES]
    tuned = [w - plain(w, site) * 0.3 for site, w in enumerate(tuned)]
    method = "finetune+fedper+fedadam+globalgc+localgc+scaffold+fedsam+moon+fedrs"
    param = {"scaffold.server_lr": 0.5, "tune_epochs": 1, "tune_lr": 0.3}
    result = run(**OPTIONS, method=method, param=param)
    assert_models(result, tuned)
    assert result.summary.method == "+".join(reversed(method.split("+")))
    assert set(result.summary.plans.values()) == {"stacked"}
    assert result.cost.round_trips == 2
