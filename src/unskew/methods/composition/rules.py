"""Several parts' local rules as one.

Each rule is written as if alone. Where it asks for the gradient, it gets the direction of the rules
that act before it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.subsets import put, taken
from unskew.core.weights import Weights
from unskew.methods.composition.slots import CLIENT
from unskew.methods.composition.views import viewed
from unskew.training.requests import Fit
from unskew.training.rules import Bound
from unskew.training.step import Loss, Output, Rule, Step


class Link(NamedTuple):
    part: str
    slot: str
    rule: Rule


class Term(NamedTuple):
    """A penalty's loss, which holds the outcome's own, and the layer whose input it reads."""

    loss: Loss
    watch: str | None


def joined(fits: Mapping[str, Fit], slots: Mapping[str, str], start: Weights) -> Fit:
    """One fit from `start` with the rules of the parts in `slots`. Its carry is by part."""
    links = [Link(part, slot, fits[part].rule) for part, slot in slots.items()]
    links.sort(key=lambda link: -CLIENT.index(link.slot))
    # A correction is anchored to what the server sent, which may not be where the site starts.
    given = {
        part: (fits[part].given, fits[part].start if slot == "correction" else None)
        for part, slot in slots.items()
    }
    given = {k: (own, None if sent is start else sent) for k, (own, sent) in given.items()}
    carry = {part: fits[part].carry for part in slots}
    return Fit(start, Bound("+".join(slots), _direction, tuple(links)), given, carry)


def _direction(links: tuple[Link, ...], step: Step) -> Params:
    step.carry = dict(step.carry)
    return _through(links, step, step.params, ())


def _through(links: tuple[Link, ...], step: Step, point: Params, terms: tuple[Term, ...]) -> Params:
    if not links:
        return _gradient(step, None, point, None, terms)
    link, inner = links[0], links[1:]
    given, sent = step.given[link.part]
    names = (sent.params if sent else point).layout.names  # the tensors that the rule acts on
    whole: list[Params] = []

    def gradient(
        loss: Loss | None = None, *, at: Params | None = None, watch: str | None = None
    ) -> Params:
        at = point if at is None else put(point, at)
        if loss is None:
            whole.append(_through(inner, step, at, terms))
        elif link.slot == "penalty":
            whole.append(_through(inner, step, at, (*terms, Term(loss, watch))))
        elif link.slot == "point" or not inner:
            whole.append(_gradient(step, loss, at, watch, terms))
        else:
            raise InputError(
                f"{link.part} has a loss of its own, which would drop {inner[0].part}. Give it the "
                "slot 'loss' or 'penalty'."
            )
        return taken(whole[-1], names)

    own = viewed(
        step,
        gradient=gradient,
        params=taken(point, names),
        start=sent or step.start,
        given=given,
        carry=step.carry[link.part],
    )
    direction = link.rule(own)
    step.carry[link.part] = own.carry
    return put(whole[-1], direction) if sent else direction


def _gradient(
    step: Step, base: Loss | None, at: Params, watch: str | None, terms: tuple[Term, ...]
) -> Params:
    elsewhere = None if at is step.params else at  # only then may a model limit its own weights
    if not terms:
        return step.gradient(base, at=elsewhere, watch=watch)
    watched = {watch, *(term.watch for term in terms)} - {None}
    if len(watched) > 1:
        raise InputError(
            "The parts read different layers' features. Give them the same `features`."
        )

    def loss(out: Output) -> Tensor:
        plain = step.outcome.loss(out.logits, step.y)
        return sum((term.loss(out) - plain for term in terms), base(out) if base else plain)

    return step.gradient(loss, at=elsewhere, watch=watched.pop() if watched else None)
