import numpy as np
import pytest
from scipy.stats import norm
from sklearn import metrics

from unskew.core.codec import decode, encode
from unskew.outcomes.base import Paired
from unskew.outcomes.classification import Classification
from unskew.outcomes.gains import site_gain as gain_of


def site_gain(seeds, *arguments, **options):
    classes = tuple(map(str, range(seeds[0][0].alone.shape[1])))
    return gain_of(Classification(classes), seeds, *arguments, **options)


def paired(labels, alone, other):
    """From each model's evidence for class 1."""
    logits = (np.stack([np.zeros(len(labels)), evidence], 1) for evidence in (alone, other))
    return Paired(np.asarray(labels), *logits)


def simulated(rng, rows, share, skills):
    """Evidence is ±skill plus unit noise, most of which the two models have in common."""
    labels = (rng.random(rows) < share).astype(int)
    common = 0.9 * rng.normal(size=rows)
    noises = common + (1 - 0.9**2) ** 0.5 * rng.normal(size=(2, rows))
    return paired(labels, *(np.outer(skills, 2 * labels - 1) + noises))


def true_score(metric, skill):
    return norm.cdf(skill * 2**0.5 if metric == "auc" else skill)


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_equal_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    y = rng.integers(classes, size=200)
    alone, other = rng.normal(size=(2, 200, classes)) + np.eye(classes)[y]

    def auc(logits):
        p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        return metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr")

    for metric, score in {
        "accuracy": lambda logits: metrics.accuracy_score(y, logits.argmax(1)),
        "balanced_accuracy": lambda logits: metrics.balanced_accuracy_score(y, logits.argmax(1)),
        "auc": auc,
    }.items():
        gain = site_gain([[Paired(y, alone, other)]], metric)
        assert (gain.alone, gain.score) == pytest.approx((score(alone), score(other)))


@pytest.mark.parametrize(
    ("metric", "share", "rows", "folds"),
    [
        ("accuracy", 0.5, 40, 1),
        ("accuracy", 0.5, 300, 5),
        ("balanced_accuracy", 0.2, 150, 1),
        ("auc", 0.2, 100, 1),
        ("auc", 0.2, 400, 5),
    ],
)
@pytest.mark.parametrize("skills", [(0.7, 0.7), (0.5, 1.0)])
def test_intervals_cover_the_known_gain_at_about_their_stated_rate(
    metric, share, rows, folds, skills
):
    rng = np.random.default_rng(rows)
    truth = true_score(metric, skills[1]) - true_score(metric, skills[0])
    sites = [
        [simulated(rng, rows // folds, share, skills) for _ in range(folds)] for _ in range(500)
    ]
    gains = [site_gain([site], metric) for site in sites]
    assert 0.925 <= np.mean([gain.low <= truth <= gain.high for gain in gains]) <= 0.99


def test_balanced_accuracy_is_covered_when_classes_have_a_row_or_two():
    rng = np.random.default_rng(0)
    labels = np.repeat(range(6), [60, 12, 5, 2, 1, 1])
    recalls = np.array([[0.97, 0.7, 0.4, 0.2, 0.1, 0.1], [0.8, 0.8, 0.7, 0.7, 0.7, 0.6]])
    truth, covered = np.diff(recalls.mean(1)).item(), []
    for _ in range(500):
        wrong = rng.random((2, len(labels))) > recalls[:, labels]
        gain = site_gain([[Paired(labels, *np.eye(6)[(labels + wrong) % 6])]])
        covered.append(gain.low <= truth <= gain.high)
    assert gain.metric == "balanced_accuracy" and 0.925 <= np.mean(covered) <= 0.995


def test_seeds_on_the_same_rows_do_not_narrow_the_interval_and_disagreeing_ones_widen_it():
    site = simulated(np.random.default_rng(0), 400, 0.5, (0.5, 1))
    once, thrice = site_gain([[site]]), site_gain([[site]] * 3)
    assert (thrice.low, thrice.high, thrice.rows) == pytest.approx((once.low, once.high, 400))
    assert once.verdict == "helps"
    unlucky = Paired(site.labels, site.alone, site.alone)
    assert site_gain([[site], [unlucky]]).verdict == "unclear"


def test_seeds_that_hold_out_other_rows_narrow_the_interval_and_still_cover():
    rng = np.random.default_rng(0)
    truth, gains, single = norm.cdf(1) - norm.cdf(0.5), [], []
    for _ in range(500):
        site = simulated(rng, 600, 0.5, (0.5, 1))
        held = [rng.permutation(600)[:120] for _ in range(3)]
        seeds = [[Paired(site.labels[rows], site.alone[rows], site.other[rows])] for rows in held]
        gains.append(site_gain(seeds, "accuracy", overlap=0.2))
        single.append(site_gain(seeds[:1], "accuracy"))
    assert 0.925 <= np.mean([gain.low <= truth <= gain.high for gain in gains]) <= 0.99
    several, one = (np.median([g.high - g.low for g in group]) for group in (gains, single))
    assert several < 0.8 * one


def test_folds_need_not_share_a_scale():
    labels, evidence = np.tile([0, 0, 0, 1], 10), np.tile([-2, -1, 0, 1.0], 10)
    folds = [paired(labels, evidence + shift, evidence) for shift in (0, 50)]
    gain = site_gain([folds])
    assert (gain.metric, gain.alone, gain.gain) == ("auc", 1, 0)


def test_accuracy_is_not_used_where_it_flatters():
    labels = np.repeat([0, 1], [180, 20])
    always_healthy, informed = np.full(200, -1.0), np.where(np.arange(200) < 135, -1, labels + 1.0)
    site = paired(labels, always_healthy, informed)
    assert site_gain([[site]], "accuracy").verdict == "hurts"
    assert (site_gain([[site]]).metric, site_gain([[site]]).verdict) == ("auc", "helps")
    three = np.repeat([0, 1, 2], [80, 10, 10])
    assert site_gain([[Paired(three, *[np.eye(3)[three]] * 2)]]).metric == "balanced_accuracy"


def test_ten_rows_are_unclear_however_they_fall():
    labels = np.arange(10) % 2
    gain = site_gain([[paired(labels, labels - 0.5, 0.5 - labels)]] * 3)
    assert (gain.gain, gain.verdict) == (-1, "unclear") and "too few" in gain.caveat


def test_one_class_has_no_auc_and_says_why():
    gain = site_gain([[paired(np.ones(30, int), np.ones(30), np.ones(30))]], "auc")
    assert gain.metric == "accuracy" and "one class" in gain.caveat
    assert gain.low < 0 < gain.high


def test_no_rows_give_no_answer():
    assert site_gain([[paired(np.zeros(0, int), [], [])]]) is None


def test_the_answer_is_small_and_can_be_sent():
    gain = site_gain([[simulated(np.random.default_rng(0), 5000, 0.5, (0.5, 1))]])
    assert vars(decode(encode(gain))) == vars(gain) and len(encode(gain)) < 400


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auc"])
def test_copies_of_a_patients_row_add_no_certainty(metric):
    site = simulated(np.random.default_rng(0), 150, 0.3, (0.5, 1))
    rows = np.tile(np.arange(150), 4)
    copies = site.labels[rows], site.alone[rows], site.other[rows]
    once, grouped = site_gain([[site]], metric), site_gain([[Paired(*copies, rows)]], metric)
    assert (grouped.low, grouped.high) == pytest.approx((once.low, once.high))
    ungrouped = site_gain([[Paired(*copies)]], metric)
    assert ungrouped.high - ungrouped.low < 0.6 * (once.high - once.low)


def test_many_rows_of_few_patients_are_unclear():
    labels = np.arange(400) % 2
    site = paired(labels, labels - 0.5, 0.5 - labels)
    gain = site_gain([[Paired(labels, site.alone, site.other, np.arange(400) % 10)]])
    assert gain.verdict == "unclear" and "too few test groups" in gain.caveat


def test_many_rows_with_few_events_are_unclear():
    labels = (np.arange(1000) < 6).astype(int)
    gain = site_gain([[paired(labels, -labels, labels)]])
    assert (gain.gain, gain.verdict) == (1, "unclear") and "too few events" in gain.caveat
