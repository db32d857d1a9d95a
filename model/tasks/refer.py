"""Referring expressions: score every candidate region, and choose the best."""

import math

from torch import Tensor
from torch.nn import functional

from ..refer.batch import Batch


def softmax_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The negative log of the probability given to the right candidates together."""
    right_logits = logits.masked_fill(~batch.right, -math.inf)
    losses = _by_example(logits, batch).logsumexp(dim=1) - _by_example(right_logits, batch).logsumexp(dim=1)
    return losses.sum() * batch.example_weight


def bce_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The paper's loss: binary cross-entropy, averaged over all the batch's candidates."""
    total = functional.binary_cross_entropy_with_logits(logits, batch.right.to(logits.dtype), reduction="sum")
    return total * batch.candidate_weight


LOSSES = {"softmax": softmax_loss, "bce": bce_loss}


def choose(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Per example, the best candidate's number and its share of a softmax over the candidates."""
    best, picks = shares(logits, batch).max(dim=1)
    return picks, best


def shares(logits: Tensor, batch: Batch) -> Tensor:
    """[examples, most K] a softmax over each example's candidates."""
    return _by_example(logits, batch).softmax(dim=1)


def _by_example(values: Tensor, batch: Batch) -> Tensor:
    """[candidates] -> [examples, most K], padded with -inf."""
    padded = functional.pad(values, (0, 1), value=-math.inf)
    return padded.index_select(0, batch.choices.flatten()).view_as(batch.choices)
