"""Masked runs at sites: their weights, what their frames hold, and any party killed at any step."""

import json
import secrets
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch

import unskew
from tests.privacy.in_process import ANSWERED, MOMENTS, UNANSWERED, UNHEARD, Study
from tests.processes import Network, net, until
from unskew.api.train import read_result
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.core.tree import leaves_of
from unskew.deployment.coordinator.link import MOST_ATTEMPTS
from unskew.deployment.messages import SiteFailure
from unskew.privacy.words import Words
from unskew.queries.base import Ask
from unskew.queries.training import REPLY, TaskRequest
from unskew.site.masker import Masker
from unskew.transport.base import BadFrame

pytestmark = pytest.mark.slow

SIZES = [21, 40, 9]
EXACT = {"min_cell": 0}  # so that the smallest site's scores count, as in a simulation
PLAIN = {"method": "scaffold", "model": "logreg", "rounds": 2, "normalize": True} | EXACT
SECURE = PLAIN | {"secure_aggregation": True}


class Unrepeatable(unskew.Method):
    """A user's own method. Working an ask out twice would give another sum."""

    def round(self, model, fed):
        fed.mean(self.draw, fed.sites)
        return model

    @unskew.task
    def draw(self, site):
        return torch.tensor([secrets.randbelow(10**6) / 1e6])


class Leaky(unskew.FedAvg):
    sum_only = True

    def round(self, model, fed):
        return fed.ask(self.train, fed.sites, model)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, SIZES, require_secure_aggregation=True, **EXACT)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("unbroken"), SIZES, **EXACT)
    study.sends_home = False
    return study, study.serve(**SECURE)


def words_of(entry):
    return getattr(entry.answer, "masked", None)


def attempts(log):
    """For each attempt: its ask, the sites that it named, and the masked words that left."""
    found = {}
    for entry in log:
        if entry.answer and (keys := entry.request.keys):
            attempt = tuple(key.public_key for key in keys)
            _, _, sent = found.setdefault(attempt, (entry.query, entry.request.cohort, {}))
            if masked := words_of(entry):
                assert sent.setdefault(entry.site, masked) is masked
    return list(found.values())


def assert_no_key_masked_twice(log):
    used = [entry.request.keys[entry.site].public_key for entry in log if words_of(entry)]
    assert len(set(used)) == len(used) > 0


def sums_by_ask(log):
    sums = defaultdict(list)
    for ask, names, sent in attempts(log):
        assert names == list("abc") or not sent
        if isinstance(ask, TaskRequest) and len(sent) == len(names):
            total = Words.zeros(len(sent[0].narrow), len(sent[0].wide) // 32)
            for masked in sent.values():
                total += Words.of(masked.narrow, masked.wide)
            sums[ask.round, ask.part, ask.ordinal].append(total.narrow.tobytes() + total.wide)
    return sums


def test_a_masked_run_gives_the_plain_weights_and_scores(unbroken, run):
    study, masked = unbroken
    plain = run(data=study.files, **PLAIN)
    torch.testing.assert_close(masked.state_dict(), plain.state_dict(), rtol=0, atol=1e-6)
    for key in ("train_loss", "test_loss", "test_accuracy", "gradient_samples"):
        assert [m[key] for m in masked.metrics] == pytest.approx([m[key] for m in plain.metrics])
    assert masked.test.balanced_accuracy == pytest.approx(plain.test.balanced_accuracy)
    assert masked.cost == run(data=study.files, out=study.folder / "simulated", **SECURE).cost
    assert (
        masked.summary.privacy.secure_aggregation and not plain.summary.privacy.secure_aggregation
    )
    assert [(site.accuracy, sum(site.label_counts)) for site in masked.sites] == [(None, 0)] * 3
    (own,) = study.state("b").glob("runs/*/scores.json")
    assert json.loads(own.read_text())["accuracy"] == plain.sites[1].accuracy


@pytest.mark.parametrize("method", ["finetune", "fedpage"])
def test_methods_of_every_kind_give_the_plain_result(method, study, run):
    options = {"method": method, "model": "logreg", "rounds": 2} | EXACT
    masked = study.serve(secure_aggregation=True, **options)
    plain = run(data=study.files, out=study.folder / "plain", **options)
    assert masked.status == "finished"
    assert masked.test.loss == pytest.approx(plain.test.loss, abs=1e-6)


def test_the_frames_show_no_sites_update_or_statistics(unbroken):
    study = unbroken[0]
    stored = [next(study.state(name).glob("runs/*/state/1_0_0.answer")) for name in "abc"]
    true = [decode(path.read_bytes()).answer.reply.narrow for path in stored]
    *_, sent = (s for ask, _, s in attempts(study.log) if getattr(ask, "round", None) == 1)
    assert np.array_equal(sum(masked.narrow for masked in sent.values()), sum(true))
    for sites in (*combinations(range(3), 1), *combinations(range(3), 2)):
        mask = sum(sent[site].narrow - true[site] for site in sites)
        bits = np.unpackbits(mask.view(np.uint8)).reshape(len(mask), 64)
        assert len(set(mask.tolist())) == len(mask)
        assert np.abs(bits.mean(0) - 0.5).max() < 7 * 0.5 / len(mask) ** 0.5
    words = [w for _, _, sent in attempts(study.log) for m in sent.values() for w in m.narrow]
    assert len(set(words)) == len(words)  # no mask is used twice
    for entry in study.log:
        if masked := words_of(entry):
            assert bytes(6) not in masked.wide  # as every unmasked wide word has
        values = leaves_of(replace(entry.answer, masked=None))
        assert not any(isinstance(v, float | torch.Tensor) for v in values)
        assert not any(isinstance(v, np.ndarray) and v.size for v in values)


def test_a_sum_takes_one_exchange_unless_a_site_has_too_few_people_of_its_own(unbroken):
    log = unbroken[0].log
    sums = attempts(log)
    assert len(sums) == sum(entry.site == 0 and bool(entry.request.cohort) for entry in log)
    wordless = [(type(ask), sorted(sent)) for ask, _, sent in sums if 0 < len(sent) < 3]
    assert wordless == [(TaskRequest, [1])] * 2  # only b trains on twenty people
    assert sum(len(sent) == 3 for _, _, sent in sums) >= 5


def test_a_site_without_its_key_sends_only_a_new_one_and_is_not_asked_for_ever(study):
    study.kill = lambda entry, moment: "site" if (entry.site, moment) == (2, ANSWERED) else None
    with pytest.raises(InputError, match="c still gave no part.*keeps restarting"):
        study.serve(**SECURE)
    sent = [entry.answer for entry in study.log if entry.site == 2 and entry.request.cohort]
    assert [(answer.clear, answer.masked) for answer in sent] == [({}, None)] * MOST_ATTEMPTS
    assert len({answer.key.public_key for answer in sent}) == MOST_ATTEMPTS


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda masked: replace(masked, wide=masked.wide[32:]), "wrong shape"),
        (lambda masked: replace(masked, narrow=masked.narrow * 1.0), "wrong shape"),
        (lambda masked: replace(masked, forms={"terms": b""}), "wrong form"),
        (lambda masked: replace(masked, forms=dict.fromkeys(masked.forms, b"")), "wrong form"),
        (lambda masked: replace(masked, wide=masked.wide[::-1]), "did not cancel"),
    ],
)
def test_words_that_are_not_the_protocols_give_no_result(spoil, reason, study, monkeypatch):
    def mask(masker, *arguments, honest=Masker.mask):
        masked, key = honest(masker, *arguments)
        return spoil(masked), key

    def dismiss(line, why):
        raise BadFrame(why)

    def alter(site, message):
        study._server.dismiss = dismiss
        return message

    monkeypatch.setattr(Masker, "mask", mask)
    study.alter = alter
    with pytest.raises((InputError, BadFrame), match=reason):
        study.serve(**SECURE)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_site_may_die_at_this_step_of_every_sum(moment, study, unbroken):
    spared = set()  # the sums in which a site has died already

    def kill(entry, now):
        if (now, entry.site) != (moment, study.kills % 3) or not entry.request.cohort:
            return None
        if (finished := sum(len(sent) == 3 for _, _, sent in attempts(study.log))) not in spared:
            spared.add(finished)
            return "site"
        return None

    study.kill = kill
    broken = study.serve(**SECURE)
    assert study.kills >= 5
    torch.testing.assert_close(broken.state_dict(), unbroken[1].state_dict(), rtol=0, atol=0)
    assert broken.test == unbroken[1].test
    assert sums_by_ask(study.log) == sums_by_ask(unbroken[0].log)
    assert_no_key_masked_twice(study.log)


def kill_coordinator_everywhere(study):
    """Before and after each message of a sum, in the odd rounds, whose asks are then repeated."""
    plan = [(0, UNHEARD), *product(range(3), [UNANSWERED, ANSWERED])]

    def kill(entry, moment):
        due = (
            study.kills < len(plan) and getattr(entry.query, "round", 0) == study.kills // 4 * 2 + 1
        )
        return "coordinator" if due and plan[study.kills] == (entry.site, moment) else None

    study.kill = kill
    return len(plan)


def test_the_coordinator_may_die_at_any_step(study, run):
    kills, longer = kill_coordinator_everywhere(study), {"rounds": 4, "checkpoint_every": 2}
    study.sends_home = False
    broken = study.serve(**SECURE | longer)
    assert study.kills == kills
    plain = run(data=study.files, out=study.folder / "plain", **PLAIN | longer)
    torch.testing.assert_close(broken.state_dict(), plain.state_dict(), rtol=0, atol=1e-6)
    assert [len(set(sums)) for sums in sums_by_ask(study.log).values()] == [1] * 4
    assert_no_key_masked_twice(study.log)
    kept = sorted(path.name for path in study.state("a").glob("runs/*/state/*.answer"))
    assert kept == ["2_0_0.answer", "3_0_0.answer"]


def own_method(study, name, **options):
    study.demands["method"] = [f"{__file__}:{name}"]
    return study.serve(**SECURE | {"method": f"{__file__}:{name}"} | options)


def test_a_repeated_ask_gets_the_stored_answer_even_after_a_restart(study):
    def kill(entry, moment):
        if len(sums_by_ask(study.log)) == 2 and study.kills < 2:
            return ["site", "coordinator"][study.kills]
        return None

    study.kill = kill
    own_method(study, "Unrepeatable", rounds=3, checkpoint_every=9)
    sums = sums_by_ask(study.log)
    assert len(sums[0, 0, 0]) == 2
    assert [len(set(repeats)) for repeats in sums.values()] == [1] * 3


def altering(study, change):
    """Change the request of round 1, as a faulty coordinator might."""

    def alter(site, message):
        request = decode(message)
        ask = getattr(request, "query", None)
        return encode(change(site, request, ask)) if getattr(ask, "round", 0) == 1 else message

    study.alter = alter


def changed(**fields):
    return lambda site, request, ask: replace(request, query=replace(ask, **fields))


def another_model_for_c(site, request, ask):
    model, control = ask.arguments
    return changed(arguments=[model, control * (1 + (site == 2))])(site, request, ask)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda site, request, ask: Ask(ask), "unmasked reply"),
        (changed(share=None), "would leave unmasked"),
        (changed(share=0.0), "not its share"),
        (changed(round=0), "with another model or options"),
        (changed(round=0, settled=(1, 0)), "before a checkpoint"),
        (lambda site, request, ask: replace(request, cohort=list("abcd")), "the plan's sites"),
    ],
)
def test_a_site_refuses_what_would_single_it_out(change, reason, study):
    altering(study, change)
    with pytest.raises(InputError, match=reason):
        study.serve(**SECURE, checkpoint_every=9)
    assert isinstance(study.log[-1].answer, SiteFailure)
    assert list(sums_by_ask(study.log)) == [(0, 0, 0)]


def test_sites_that_were_sent_different_models_give_no_sum(study):
    study.demands["min_update"] = 0
    altering(study, another_model_for_c)
    with pytest.raises(InputError, match="same request, model and options"):
        study.serve(**SECURE)
    stored = [next(study.state(name).glob("runs/*/state/1_0_0.answer")) for name in "abc"]
    true = [decode(path.read_bytes()).answer.reply.narrow for path in stored]
    masks = [words_of(entry).narrow - own for entry, own in zip(study.log[-3:], true, strict=True)]
    for count in (1, 2, 3):
        assert all(sum(some).all() for some in combinations(masks, count))


def test_a_false_claim_to_need_only_sums_is_stopped_at_the_site(study):
    with pytest.raises(InputError, match=r"The site a stopped.*unmasked"):
        own_method(study, "Leaky")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "fedvarp"}, "single sites' replies"),
        ({"method": None, "methods": "fedavg,pfedgraph"}, "single sites' replies"),
        ({"sites": "a,b"}, "3 or more"),
        ({"min_sites": 2}, "Drop --min-sites"),
        ({"per_round": 2}, "Drop --per-round"),
        ({"method": None, "diagnose": True}, "A diagnosis compares"),
    ],
)
def test_what_masks_cannot_protect_is_refused_before_any_request(options, reason, study):
    with pytest.raises(InputError, match=reason):
        study.serve(**{k: v for k, v in (SECURE | options).items() if v is not None})
    assert not study.log


def test_a_site_that_requires_masks_tells_a_plain_study_nothing(study):
    with pytest.raises(InputError, match="Serve with --secure-aggregation"):
        study.serve(**PLAIN, secure_aggregation=False)
    assert isinstance(study.log[-1].answer, SiteFailure)
    assert study.released() == {"terms", "layout", "class names"}  # which no mask could hide


def test_one_site_that_requires_masks_keeps_every_sites_results_back(tmp_path):
    study = Study(tmp_path, SIZES, **EXACT)
    study.demands_of["b"] = {"require_secure_aggregation": True}
    result = study.serve(**PLAIN)
    assert result.summary.privacy.secure_aggregation and result.test.accuracy > 0
    assert study.released() == {"terms", "layout", "class names", "sizes", "counters"}


@pytest.mark.parametrize(
    ("plan", "reason"), [(PLAIN, "Serve with --secure-aggregation"), (SECURE, "weaker protections")]
)
def test_it_refuses_a_study_in_which_its_peers_would_tell_their_results(plan, reason, study):
    def alter(site, message):
        if getattr(request := decode(message), "cohort", None):
            return encode(replace(request, rules=replace(request.rules, keeps_results=False)))
        return message

    study.alter = alter
    with pytest.raises(InputError, match=reason):
        study.serve(**plan)
    assert not any(map(words_of, study.log))


def test_only_a_study_that_reads_nothing_but_sums_pins_the_sites(tmp_path):
    study, options = Study(tmp_path, [40] * 4, "abcd"), {"method": "fedavg", "rounds": 1}
    options |= {"model": "logreg"}
    for sites in ("a,b,c", "a,b,d"):
        assert study.serve(sites, sites=sites, **options).summary.privacy.secure_aggregation
    assert not (study.state("a") / "cohort.json").exists()
    study.serve("pinned", sites="a,b,c", secure_aggregation=True, **options)
    with pytest.raises(InputError, match="could be solved for one site"):
        study.serve("changed", sites="a,b,d", secure_aggregation=True, **options)


ONE_STEP = {"method": "fedavg", "model": "logreg", "rounds": 1, "steps": 1}


@pytest.mark.parametrize(("masked", "enough"), [(None, 7), (False, 20)])
def test_an_update_rests_on_twenty_people_of_the_sum_or_of_the_site(masked, enough, tmp_path):
    study, options = Study(tmp_path, [175] * 3), ONE_STEP | {"secure_aggregation": masked}
    with pytest.raises(InputError, match="fewer people than its --min-update 20"):
        study.serve("few", **options, batch_size=enough - 1)
    assert not study.sent(REPLY) and not sums_by_ask(study.log)
    assert study.serve(**options, batch_size=enough).status == "finished"


def test_the_coordinator_cannot_overstate_the_people_behind_a_sum(tmp_path):
    def alter(site, message):
        if not getattr(request := decode(message), "keys", None) or not request.keys[0].people:
            return message
        keys = [key if n == site else replace(key, people=99) for n, key in enumerate(request.keys)]
        return encode(replace(request, keys=keys))

    (study := Study(tmp_path, [40] * 3)).alter = alter
    with pytest.raises(InputError, match="not signed by that site"):
        study.serve(**ONE_STEP, batch_size=1)
    assert not sums_by_ask(study.log)


def test_divergence_does_not_tell_a_sites_loss(study):
    result = study.serve(**SECURE | {"lr": 1e6, "epochs": 3})
    assert result.status == "diverged"
    assert not any(char.isdigit() for char in result.summary.divergence.reason)


def test_real_processes_give_the_plain_weights_though_each_is_killed(tmp_path, run):
    options = {"method": "scaffold", "model": net("batch_norm_doubles"), "rounds": 30, "lr": 0.01}
    options["min_cell"] = 0
    flags = [
        word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)
    ]
    with closing(Network(tmp_path, SIZES)) as network:
        parties = [
            network.join(name, "--require-secure-aggregation", "--min-cell", 0) for name in "abc"
        ]
        parties.append(network.serve(*flags, "--secure-aggregation", "--checkpoint-every", 4))
        for after, victim in ((2, parties[1]), (9, parties[3])):
            until(
                lambda after=after: network.rounds() >= after or not parties[3].process.is_alive()
            )
            victim.kill()
            assert network.rounds() < 30
            victim.start()
        assert [party.status() for party in parties] == [0] * 4, parties[3].said
    plain = run(data=network.files, out=tmp_path / "plain", **options)
    masked = read_result(tmp_path / "out").state_dict()
    for name, weights in plain.state_dict().items():
        if weights.is_floating_point():  # BatchNorm's counter takes the mean, and not the largest
            torch.testing.assert_close(masked[name], weights, rtol=0, atol=1e-6)
    assert len({party.said.partition("fingerprint: ")[2][:49] for party in parties[:3]}) == 1
