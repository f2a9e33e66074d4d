"""Training the hypernetwork, which stays at the server, over the Pareto front of the losses."""

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.engine import Each
from unskew.federation.method import SavePoint
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.skew.benefit.epo import epo_weights
from unskew.skew.benefit.hypernetwork import (
    IMAGE_WIDTH,
    TABLE_WIDTH,
    Hypernetwork,
    generate,
    new_hypernetwork,
)
from unskew.skew.phases import Phase
from unskew.training.config import TrainConfig
from unskew.training.requests import Fit
from unskew.training.step import Step

STEPS, LR, MOMENTUM, BATCH_ROWS = 1000, 0.01, 0.5, 512
STEPS_A_STRETCH = 20
SHARE_OF_WORK = 0.8  # against the search, for progress bars
NEGLIGIBLE = 1e-3  # a site with less weight in a step is not asked
MOST_VALUES = 2**28
OWN = "ce"  # in a site's state


@record(tag="skew.Front")
class Front:
    net: Hypernetwork
    velocity: Hypernetwork
    steps: int = 0


@record(tag="skew.Private")
class Private:
    """What never leaves a site: its buffers, and any layer that the hypernetwork does not make."""

    weights: Weights
    velocity: Params


def shared_part(fed: Federation, private_head: bool) -> Params:
    """The initial values of the tensors that the hypernetwork makes."""
    named, head = fed.initial.params.named(), fed.architecture.classifier if private_head else ()
    return Params.of({name: t for name, t in named.items() if name not in head} or named)


def hidden_width(fed: Federation, shared: Params, width: int | None) -> int:
    width = width or (IMAGE_WIDTH if len(fed.input_shape) == 3 else TABLE_WIDTH)
    if (values := width * shared.layout.size) > MOST_VALUES:
        fitting = MOST_VALUES // shared.layout.size
        raise InputError(
            f"CE's hypernetwork for this model would have {values:,} weights. Use a smaller "
            f"--model, or in a run give --param ce.width={max(fitting, 1)}."
        )
    return width


def new_front(fed: Federation, shared: Params, width: int | None = None) -> Front:
    for_images, rng = len(fed.input_shape) == 3, fed.rng("hypernetwork")
    net = new_hypernetwork(
        len(fed.sites), shared, for_images, hidden_width(fed, shared, width), rng
    )
    return Front(net, {name: torch.zeros_like(tensor) for name, tensor in net.items()})


def learn_front(
    fed: Federation,
    front: Front,
    shared: Params,
    steps: int = STEPS,
    lr: float = LR,
    epo: bool = False,
) -> Phase[Hypernetwork]:
    while front.steps < steps:
        net = {name: tensor.clone().requires_grad_() for name, tensor in front.net.items()}
        velocity = {name: tensor.clone() for name, tensor in front.velocity.items()}
        end = min(front.steps + STEPS_A_STRETCH, steps)
        for number in range(front.steps, end):
            gradients = _gradients(fed, net, shared, lr, epo, number)
            for (name, tensor), gradient in zip(net.items(), gradients, strict=True):
                torch.add(gradient, velocity[name], alpha=MOMENTUM, out=velocity[name])
                tensor.detach().add_(velocity[name], alpha=-lr)
        front = Front({name: tensor.detach() for name, tensor in net.items()}, velocity, end)
        yield SavePoint(front, end / steps)
    return front.net


def _gradients(
    fed: Federation, net: Hypernetwork, shared: Params, lr: float, epo: bool, number: int
) -> tuple[Tensor, ...]:
    count = len(fed.sites)
    preference = fed.rng("preference", number).dirichlet(np.full(count, 1 / count))
    with torch.enable_grad():
        made = generate(net, shared.flat.new_tensor(preference))
    sites = np.flatnonzero(epo | (preference >= min(NEGLIGIBLE, preference.max())))
    own_share = Each(lambda site: float(preference[site]))
    replies = fed.ask(_descend, sites, shared.like(made.detach()), own_share, lr, number).values()
    gradients, weights = torch.stack([gradient for gradient, _ in replies]), preference[sites]
    if epo:
        losses, products = np.array([loss for _, loss in replies]), gradients @ gradients.T
        weights = count * epo_weights(losses, preference, products.cpu().double().numpy())
    return torch.autograd.grad(made, list(net.values()), gradients.new_tensor(weights) @ gradients)


def completed_model(site: Site, shared: Params) -> Weights:
    """The generated tensors, with the site's private ones."""
    own: Weights = site.state[OWN].weights if OWN in site.state else site.model
    made = shared.named()
    return own.with_params(own.params.map(lambda name, tensor: made.get(name, tensor)))


def part_like(shared: Params, whole: Params) -> Tensor:
    named = whole.named()
    return torch.cat([named[name].reshape(-1) for name in shared.layout.names])


@task
def _descend(
    site: Site, shared: Params, share: float, lr: float, number: int
) -> Work[tuple[Tensor, float]]:
    """The gradient and loss of one batch. The private layer takes its own step here."""
    model = completed_model(site, shared)
    batch = site.rng("front", number).permutation(site.rows)[:BATCH_ROWS]
    nothing = model.params.zeros(), model.params.flat.new_zeros(())
    no_movement = TrainConfig(lr=0, batch_size=BATCH_ROWS)
    end = yield Fit(model, _measuring, None, nothing, no_movement, [batch])
    gradient, loss = end.carry
    before = site.state[OWN].velocity if OWN in site.state else nothing[0]
    velocity = (MOMENTUM * before).add(gradient, share)
    site.state[OWN] = Private(end.weights.with_params(model.params.add(velocity, -lr)), velocity)
    return part_like(shared, gradient), float(loss)


def _measuring(step: Step) -> Params:
    gradient = step.gradient()
    step.carry = gradient, step.loss
    return gradient
