"""The graph's work on [pairs, width] tensors. It is most of a small model's time, so its gradients are written out.

A CPU takes the pairs a slice at a time through all of an MLP's layers, while the slice is in its cache.
`embedding_bag` gathers and adds in one pass, and does so in a fixed order on every device.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from ..layers.linear import add_linear, linear
from ..layers.packing import Pairs

VALUES_PER_THREAD = 2**19  # in one slice of a hidden layer
BLOCK_ROWS = 512


def pair_outputs(pairs: Pairs, terms: Tensor, edges: Tensor, *weights: Tensor) -> Tensor:
    """[pairs, width]: with `weights` C, V and W, it is W relu(V relu(the pair's two terms + C edge)).

    `terms` is [nodes, 2 * hidden]: what each node adds as i, and what it adds as j.
    """
    return cast(Tensor, _Outputs.apply(pairs, terms, *(value.to(terms.dtype) for value in (edges, *weights))))


def pair_means(pairs: Pairs, terms: Tensor, edges: Tensor, *weights: Tensor) -> Tensor:
    """[nodes, hidden]: the same without W, averaged over each node's row of pairs (equation 2)."""
    return cast(Tensor, _Means.apply(pairs, terms, *(value.to(terms.dtype) for value in (edges, *weights))))


def term_sums(pairs: Pairs, terms: Tensor) -> Tensor:
    """[nodes, 2 * width] -> [pairs, width], the sum of each pair's two terms."""
    return cast(Tensor, _TermSums.apply(pairs, terms))


def row_sums(pairs: Pairs, values: Tensor) -> Tensor:
    """[pairs, width] -> [nodes, width], the sum over each node's row of pairs."""
    return cast(Tensor, _RowSums.apply(pairs, values))


class _TermSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pairs, terms: Tensor) -> Tensor:
        ctx.pairs = pairs
        return functional.embedding_bag(pairs.terms, terms.detach().reshape(2 * len(terms), -1), mode="sum")

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        at_terms = functional.embedding_bag(ctx.pairs.term_pairs, gradients[0], ctx.pairs.term_offsets, mode="sum")
        return None, at_terms.view(len(at_terms) // 2, -1)


class _RowSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pairs, values: Tensor) -> Tensor:
        ctx.pairs = pairs
        everything = torch.arange(len(values), device=values.device)
        return functional.embedding_bag(everything, values.detach(), pairs.row_offsets, mode="sum")

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, gradients[0].index_select(0, ctx.pairs.first)


class _Outputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pairs, *inputs: Tensor) -> Tensor:
        edges, last = inputs[1], inputs[-1]
        outputs = edges.new_empty(len(edges), len(last))
        _forward(ctx, pairs, inputs, lambda rows, outer: outputs[rows].copy_(linear(outer, last)))
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        last, at_last = ctx.saved_tensors[-1], []

        def at_outer(rows: slice, outer: Tensor) -> Tensor:
            at_last.append(_outer_sum(gradients[0][rows], outer))
            return linear(gradients[0][rows], last.T)

        return *_backward(ctx, at_outer), torch.stack(at_last).sum(dim=0)


class _Means(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Pairs, *inputs: Tensor) -> Tensor:
        return row_sums(pairs, _forward(ctx, pairs, inputs, lambda *_: None)).mul_(pairs.row_shares)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (gradients[0] * ctx.pairs.row_shares).to(gradients[0].dtype)
        return _backward(ctx, lambda rows, _: scaled.index_select(0, ctx.pairs.first[rows]))


def _forward(ctx: Any, pairs: Pairs, inputs: tuple[Tensor, ...], then: Callable[[slice, Tensor], object]) -> Tensor:
    """The two hidden layers, inner and outer. `then` sees each slice of the outer one as it is made."""
    terms, edges, from_edges, second = inputs[:4]
    inner = _TermSums.forward(ctx, pairs, terms)
    outer = torch.empty_like(inner)
    for rows in _slices(inner):
        torch.clamp(add_linear(inner[rows], edges[rows], from_edges), min=0, out=inner[rows])
        then(rows, torch.clamp(linear(inner[rows], second), min=0, out=outer[rows]))
    ctx.save_for_backward(inner, outer, *inputs[1:])
    return outer


def _backward(ctx: Any, at_outer_of: Callable[[slice, Tensor], Tensor]) -> tuple[Tensor | None, ...]:
    inner, outer, edges, from_edges, second, *_ = ctx.saved_tensors
    at_edges = torch.empty_like(edges) if ctx.needs_input_grad[2] else None
    at_from_edges, at_second = [], []
    for rows in _slices(inner):
        at_outer = at_outer_of(rows, outer[rows])
        _through_relu(at_outer, outer[rows], out=at_outer)
        at_second.append(_outer_sum(at_outer, inner[rows]))
        at_inner = _through_relu(linear(at_outer, second.T), inner[rows], out=inner[rows])  # `inner` is done with
        at_from_edges.append(_outer_sum(edges[rows], at_inner))
        if at_edges is not None:
            at_edges[rows] = linear(at_inner, from_edges.T)
    _, at_terms = _TermSums.backward(ctx, inner)
    return None, at_terms, at_edges, torch.stack(at_from_edges).sum(dim=0).T, torch.stack(at_second).sum(dim=0)


def _slices(hidden: Tensor) -> list[slice]:
    pairs, width = hidden.shape
    size = -(-VALUES_PER_THREAD * torch.get_num_threads() // width) if hidden.device.type == "cpu" else pairs
    return [slice(start, start + size) for start in range(0, pairs, size)]


def _outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right` for tall matrices, which a CPU's cores share out better in blocks."""
    if left.device.type != "cpu" or len(left) % BLOCK_ROWS:
        return left.T @ right
    return (left.unflatten(0, (-1, BLOCK_ROWS)).mT @ right.unflatten(0, (-1, BLOCK_ROWS))).sum(dim=0)


def _through_relu(gradient: Tensor, output: Tensor, out: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward(gradient, output, 0, grad_input=out)
