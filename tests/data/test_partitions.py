import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew.core.errors import InputError
from unskew.data.readers.arrays import from_arrays
from unskew.data.splits.partitions import partitioners
from unskew.data.splits.partitions.counts import tabulate
from unskew.data.splits.partitions.partition import partition
from unskew.data.splits.partitions.spec import KINDS, parse


def dealt(text, class_sizes, clients, minimum=1, seed=0, domains=4):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    arrays = {"x": np.zeros((len(y), 1)), "y": y, "domain": np.arange(len(y)) % domains}
    result = partition(
        from_arrays(arrays, "t"), parse(text), clients, minimum, np.random.default_rng(seed)
    )
    return result, tabulate(y, result.owner, len(class_sizes), clients)


SPECS = st.sampled_from(
    ["iid", "classes:1", "classes:2", "balanced-classes:2", "domains:1", "domains:2"]
) | st.builds(
    "{}:{}".format,
    st.sampled_from(["dirichlet", "quantity", "mixed", "domain-dirichlet"]),
    st.sampled_from([1e-9, 1e-3, 0.1, 1, 1e9]),
)


@given(
    SPECS,
    st.lists(st.integers(40, 200), min_size=2, max_size=4),
    st.integers(4, 10),
    st.integers(1, 2),
    st.integers(0, 99),
)
def test_every_row_has_one_client_and_a_seed_repeats(text, sizes, clients, minimum, seed):
    result, counts = dealt(text, sizes, clients, minimum, seed)
    assert counts.sum(1).tolist() == sizes
    assert counts.sum(0).min() >= minimum
    assert np.array_equal(dealt(text, sizes, clients, minimum, seed)[0].owner, result.owner)


@given(
    st.sampled_from(["classes", "balanced-classes"]),
    st.integers(1, 10),
    st.integers(1, 25),
    st.integers(0, 99),
)
def test_clients_hold_exactly_k_classes_or_the_split_is_refused(kind, k, clients, seed):
    if k * clients < 10:
        with pytest.raises(InputError, match=f"{k * clients} slots for 10 classes"):
            dealt(f"{kind}:{k}", [50] * 10, clients)
        return
    _, counts = dealt(f"{kind}:{k}", [50] * 10, clients, seed=seed)
    assert ((counts > 0).sum(0) == k).all()
    assert all(np.ptp(row[row > 0]) <= 1 for row in counts)


@pytest.mark.parametrize("clients", [5, 10, 23])
@pytest.mark.parametrize("seed", range(5))
def test_mixed_gives_two_classes_each(clients, seed):
    assert ((dealt("mixed:0.5", [300] * 10, clients, seed=seed)[1] > 0).sum(0) == 2).all()


def test_balanced_classes_gives_fedamds_shards():
    _, counts = dealt("balanced-classes:2", [6000] * 10, 100)
    assert set(counts.ravel()) == {0, 300}


def test_dirichlet_matches_the_reference_split():
    class Legacy(np.random.RandomState):
        def dirichlet(self, alpha):  # the reference shuffles each class before it draws
            self.shuffle(np.arange(5000))
            return super().dirichlet(alpha)

    counts = partitioners.dirichlet(np.full(10, 5000), 100, 0.1, Legacy(40))
    sizes = counts.sum(0)
    assert sizes[:8].tolist() == [66, 129, 294, 414, 24, 341, 1452, 1501]
    assert (sizes.min(), np.median(sizes), sizes.max()) == (3, 379, 2310)
    assert (counts > 0).sum(0).mean() == pytest.approx(3.88)


def test_a_thousand_clients_are_topped_up_and_stay_skewed():
    result, counts = dealt("dirichlet:0.1", [6000] * 10, 1000, minimum=40)
    assert counts.sum(0).min() == 40
    assert "topped up" in result.notes[0]
    assert (counts.max(0) / counts.sum(0)).mean() > 0.65


def test_too_few_rows_are_refused_with_the_arithmetic():
    with pytest.raises(InputError, match="20 clients × at least 10 rows = 200 rows.*has 100"):
        dealt("dirichlet:0.5", [50, 50], 20, minimum=10)


@pytest.mark.parametrize("rows_each", [12, 600])
def test_with_many_classes_a_large_alpha_is_no_more_skewed_than_iid(rows_each):
    def skew(text):
        counts = dealt(text, [rows_each] * 100, 20)[1]
        return np.abs(counts / counts.sum(0) - 0.01).sum(0).mean() / 2

    assert skew("dirichlet:1e9") <= skew("iid") < skew("dirichlet:1e-9")
    assert skew("dirichlet:1e-9") > 0.9


def test_a_client_holds_every_class_of_its_domains():
    result, counts = dealt("domains:1", [400] * 5, 8)
    domain = np.arange(2000) % 4
    assert all(len(set(domain[result.owner == client])) == 1 for client in range(8))
    assert (counts == 50).all()


def test_quantity_skews_sizes_and_not_labels():
    _, counts = dealt("quantity:0.5", [20000] * 2, 10, minimum=300)
    assert counts.sum(0).max() > 5 * counts.sum(0).min()
    assert np.abs(counts[0] / counts.sum(0) - 0.5).max() < 0.1


@given(st.text("dirchletnos:+.019e- ", max_size=20) | st.sampled_from(list(KINDS)))
def test_any_text_is_a_spec_that_round_trips_or_a_clear_error(text):
    try:
        spec = parse(text)
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert parse(str(spec)) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dirichlet:0", "above 0"),
        ("dirichlet:nan", "above 0"),
        ("classes:1.5", "whole number"),
        ("classes:11", "the data has 10"),
        ("dirichlt:1", "Did you mean 'dirichlet'"),
        ("iid+classes:2", "two ways"),
        ("natural", "names no sites"),
    ],
)
def test_bad_specs(text, message):
    with pytest.raises(InputError, match=message):
        dealt(text, [20] * 10, 10)
