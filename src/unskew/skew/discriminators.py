"""FedCollab's measure: how well a small net can tell which of two sites a labelled row is from.

Many pairs train at once. A site gets the nets of all its pairs as the rows of one tensor.
"""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.core.params import Params, layout_of
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.engine import Each
from unskew.federation.method import SavePoint
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.privacy.small_cells import fewest_rows
from unskew.skew.features import row_chunks
from unskew.skew.phases import Phase
from unskew.skew.withholding import cell_limit, in_small_cell
from unskew.training.config import TrainConfig
from unskew.training.requests import Fit
from unskew.training.step import Step

HIDDEN = 200
BATCH_ROWS = 32
FEWEST_PEOPLE = 20  # in a batch at a real site that has enough, as its step can be read
CHECK_EVERY = 10
WAVE_VALUES = 2**22  # of the nets that train at once
ROUNDS, PATIENCE, LR = 2000, 50, 0.01


@record(tag="skew.Discriminating")
class DiscriminatorState:
    """`best` is each pair's best sum of two accuracies so far, and `stale` the checks since.

    `nets` belong to the pairs in `active`. Pairs from `admitted` on have not started.
    """

    best: np.ndarray
    stale: np.ndarray
    active: np.ndarray
    nets: Tensor
    admitted: int = 0
    rounds: int = 0


@record(tag="skew.Duel")
class SiteDiscriminators:
    """A site's nets, and in each whether it is site 0 or site 1."""

    nets: Tensor
    sides: Tensor


def discriminator_distances(
    fed: Federation,
    saved: DiscriminatorState | None = None,
    *,
    rounds: int = ROUNDS,
    patience: int = PATIENCE,
    lr: float = LR,
    rows: int | None = None,
    margin: float = 0,
) -> Phase[np.ndarray]:
    """Estimates of the total variation between the sites' joint distributions, from 0 to 1."""
    pairs = np.array(list(combinations(fed.sites, 2)), np.int64).reshape(-1, 2)
    first = _initial_net(fed)
    rows = rows or training_rows(fed)
    nobody = np.zeros(0, np.int64)
    state = saved or DiscriminatorState(
        np.zeros(len(pairs)), np.zeros(len(pairs)), nobody, first[:0]
    )
    while len(state.active) or state.admitted < len(pairs):
        if len(state.active):
            nets, end = state.nets, min(state.rounds + CHECK_EVERY, rounds)
            for number in range(state.rounds, end):
                nets = _trained(fed, pairs[state.active], nets, rows, lr, number)
            state = replace(state, nets=nets, rounds=end)
        else:
            end = min(state.admitted + max(WAVE_VALUES // first.numel(), 1), len(pairs))
            active = np.arange(state.admitted, end)
            state = DiscriminatorState(
                state.best, state.stale, active, first.repeat(len(active), 1), end
            )
        sums = _accuracy_sums(fed, pairs[state.active], state.nets, rows)
        state = _checked(state, sums, patience, rounds)
        unfinished = len(state.active) * (1 - state.rounds / rounds)
        yield SavePoint(state, (state.admitted - unfinished) / len(pairs))
    distances = np.zeros((len(fed.sites), len(fed.sites)))
    held = np.array([max(size - _taught_rows(size, rows), 1) for size in fed.sizes])
    distances[tuple(pairs.T)] = lower_bound(np.maximum(state.best - 1, 0), held[pairs], margin)
    return distances + distances.T


def usual_rounds(patience: int = PATIENCE) -> int:
    """Return about how many rounds the discriminators take, with their checks."""
    return (patience + 5) * (CHECK_EVERY + 1)


def lower_bound(seen: np.ndarray, held: np.ndarray, margin: float) -> np.ndarray:
    """The distance that lies `margin` of its own standard errors below each one `seen`.

    The best of many checks on few rows is far above chance even between like sites. This is
    Wilson's bound for the mean of a pair's two accuracies, on the two counts in a row of `held`.
    """
    spread = margin**2 * (1 / held).sum(1) / 4
    return np.maximum((seen - np.sqrt(spread * (1 + spread - seen**2))) / (1 + spread), 0)


def training_rows(fed: Federation) -> int:
    """What each site trains on: half of the smallest site's rows, or a real site's least batch."""
    return max(min(fed.sizes) // 2, FEWEST_PEOPLE if cell_limit(fed) else 1)


def net_sizes(width: int, classes: int) -> list[int]:
    """The weights and biases of the input layer, the label layer and the output."""
    return [HIDDEN * width, HIDDEN, HIDDEN * classes, HIDDEN, HIDDEN, 1]


def logits(nets: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """By net and row. Zero or more says site 1."""
    x = x.flatten(1).to(nets.dtype)
    classes = (nets.shape[1] - 1) // HIDDEN - 3 - x.shape[1]
    of_x, bias_x, of_y, bias_y, out, bias = nets.split(net_sizes(x.shape[1], classes), 1)
    marked = (torch.arange(classes, device=y.device)[:, None] == y).to(x.dtype)
    scale = 2 * classes / math.sqrt(classes - 1)
    by_class = scale * of_y.unflatten(1, (HIDDEN, -1)) + (bias_x + 2 * bias_y)[..., None]
    hidden = of_x.unflatten(1, (HIDDEN, -1)) @ x.T + by_class @ marked
    return (out[:, None] @ hidden.relu_())[:, 0] + bias


def _initial_net(fed: Federation) -> Tensor:
    """As `nn.Linear` starts."""
    width, classes, rng = math.prod(fed.input_shape), len(fed.classes), fed.rng("discriminator")
    fan_in = np.repeat([width, width, classes, classes, HIDDEN, HIDDEN], net_sizes(width, classes))
    values = rng.uniform(-1, 1, len(fan_in)) / np.sqrt(fan_in)
    return torch.from_numpy(values).to(fed.initial.params.flat)[None]


def _checked(
    state: DiscriminatorState, sums: np.ndarray, patience: int, rounds: int
) -> DiscriminatorState:
    best, stale, active = state.best.copy(), state.stale.copy(), state.active
    stale[active] = np.where(sums > best[active], 0, stale[active] + 1)
    best[active] = np.maximum(best[active], sums)
    going = (stale[active] < patience) & (best[active] < 2) & (state.rounds < rounds)
    nets = state.nets if going.all() else state.nets[torch.from_numpy(going)]
    return replace(state, best=best, stale=stale, active=active[going], nets=nets)


def _duels(pairs: np.ndarray, nets: Tensor) -> tuple[dict[int, Tensor], Each]:
    """Which of `nets` each site has a part in, and the argument that sends them."""
    found = {int(site): np.nonzero(pairs == site) for site in np.unique(pairs)}
    places = {site: torch.from_numpy(own[0].copy()).to(nets.device) for site, own in found.items()}

    def duel(site: int) -> SiteDiscriminators:
        return SiteDiscriminators(
            nets.index_select(0, places[site]), nets.new_tensor(found[site][1])
        )

    return places, Each(duel)


def _trained(
    fed: Federation, pairs: np.ndarray, nets: Tensor, rows: int, lr: float, number: int
) -> Tensor:
    places, duels = _duels(pairs, nets)
    mean = torch.zeros_like(nets)
    for site, moved in fed.ask(_step, places, duels, rows, lr, number).items():
        mean.index_add_(0, places[site], moved, alpha=0.5)
    return mean


def _accuracy_sums(fed: Federation, pairs: np.ndarray, nets: Tensor, rows: int) -> np.ndarray:
    places, duels = _duels(pairs, nets)
    sums = np.zeros(len(pairs))
    for site, accuracies in fed.ask(_accuracies, places, duels, rows).items():
        sums[places[site].cpu().numpy()] += accuracies
    return sums


@task
def _step(site: Site, duel: SiteDiscriminators, rows: int, lr: float, number: int) -> Work[Tensor]:
    taught, _ = _split(site, rows)
    batch = site.rng("discriminator", number).permutation(taught)
    batch = batch[: max(BATCH_ROWS, _least_batch(site))]
    if _are_too_few(site, batch):
        return duel.nets
    start = Weights(Params(duel.nets.view(-1), layout_of(("nets",), (tuple(duel.nets.shape),))), {})
    end = yield Fit(start, _telling_apart, duel.sides, None, TrainConfig(lr=lr), [site.rows[batch]])
    return end.weights.params["nets"]


def _telling_apart(step: Step) -> Params:
    def loss(params: Params) -> Tensor:
        said = logits(params.flat.view(len(step.given), -1), step.x, step.y)
        return F.softplus(said * (1 - 2 * step.given[:, None])).mean(1).sum()

    step.gradients_taken += len(step.given) - 1  # one for each net
    return step.own_gradient(loss)


@task
def _accuracies(site: Site, duel: SiteDiscriminators, rows: int) -> np.ndarray:
    _, held = _split(site, rows)
    if _are_too_few(site, held):
        return np.full(len(duel.nets), 0.5)  # as by chance
    chunks = row_chunks(site, site.rows[held])
    labels = torch.from_numpy(site.labels[held]).to(duel.nets.device).split(len(chunks[0]))
    right = np.zeros(len(duel.nets))
    for chunk, y in zip(chunks, labels, strict=True):
        x = site.inputs(chunk)
        said = torch.cat([logits(net, x, y) for net in duel.nets.split(1)])
        right += ((said >= 0) == duel.sides.bool()[:, None]).sum(1).cpu().numpy()
    return right / len(held)


def _least_batch(site: Site) -> int:
    """Count the rows that are sure to come from as many people as a batch should."""
    return fewest_rows(site.groups, max(FEWEST_PEOPLE, site.min_cell)) if cell_limit(site) else 0


def _are_too_few(site: Site, places: np.ndarray) -> bool:
    return cell_limit(site) > 0 and len(np.unique(site.people[places])) < site.min_cell


def _taught_rows(size: int, rows: int) -> int:
    return min(rows, max(size // 2, 1))


def _split(site: Site, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose places in `site.rows`: a stratified few to train on, and the rest to check on.

    A real site uses no row of a small class, which would have a column of the weights to itself.
    """

    def split() -> tuple[np.ndarray, np.ndarray]:
        rng = site.rng("discriminator rows")
        order = rng.permutation(site.size)
        if min_cell := cell_limit(site):
            order = order[~in_small_cell(site.labels, site.people, min_cell)[order]]
        if (size := len(order)) < 2:
            return order, order
        count = _taught_rows(size, max(rows, _least_batch(site)))
        order = order[np.argsort(site.labels[order], kind="stable")]
        picks = (np.arange(count) * size + rng.integers(size)) // count
        return order[picks], np.delete(order, picks)

    return site.memo(f"discriminator rows {rows}", split)
