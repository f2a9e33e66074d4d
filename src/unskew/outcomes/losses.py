"""Loss terms that several methods share."""

from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """The mean over the batch. Unlike torch's own, it stays one cheap gather when stacked."""
    return -logits.log_softmax(-1).gather(-1, y.unsqueeze(-1)).mean()


def distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """KL(teacher ‖ student) between softened predictions, as a mean over the batch."""
    log_p, log_q = (student / temperature).log_softmax(-1), (teacher / temperature).log_softmax(-1)
    return (log_q.exp() * (log_q - log_p)).sum(-1).mean()
