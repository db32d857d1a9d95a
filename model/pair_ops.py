"""The graph's work on [pairs, width] tensors. It is most of a small model's time, so its gradients are written out.

`embedding_bag` gathers and adds in one pass, and does so in a fixed order on every device.
"""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from .packing import Pairs

CPU_SLICES = 8


def pair_layers(terms: Tensor, edges: Tensor, from_edges: Tensor, second: Tensor, pairs: Pairs) -> Tensor:
    """For each pair, relu(second @ relu(its two terms + from_edges @ its edge))."""
    return cast(Tensor, _PairLayers.apply(terms, edges, from_edges, second, pairs))


def row_means(values: Tensor, pairs: Pairs) -> Tensor:
    """[pairs, width] -> [nodes, width], each node's mean over its own example's nodes (equation 2)."""
    return cast(Tensor, _RowMeans.apply(values, pairs))


class _PairLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, edges: Tensor, from_edges: Tensor, second: Tensor, pairs: Pairs) -> Tensor:
        inner = functional.embedding_bag(pairs.terms, terms.detach(), mode="sum").addmm_(edges, from_edges.T).relu_()
        outer = (inner @ second.T).relu_()
        ctx.pairs = pairs
        ctx.save_for_backward(edges, from_edges, second, inner, outer)
        return outer

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, Tensor, Tensor, None]:
        edges, from_edges, second, inner, outer = ctx.saved_tensors
        at_outer = _through_relu_(gradients[0], outer)  # in place: each caller's gradient is made for us alone
        at_inner = _through_relu_(_times(at_outer, second), inner)
        at_terms = functional.embedding_bag(ctx.pairs.term_pairs, at_inner, ctx.pairs.term_offsets, mode="sum")
        at_edges = _times(at_inner, from_edges) if ctx.needs_input_grad[1] else None
        return at_terms, at_edges, _outer_sum(at_inner, edges), _outer_sum(at_outer, inner), None


class _RowMeans(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pairs: Pairs) -> Tensor:
        ctx.pairs = pairs
        everything = torch.arange(len(values), device=values.device)
        sums = functional.embedding_bag(everything, values.detach(), pairs.row_offsets, mode="sum")
        return sums.mul_(pairs.row_shares)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        scaled = (gradients[0] * ctx.pairs.row_shares).to(gradients[0].dtype)
        return scaled.index_select(0, ctx.pairs.first), None


def _through_relu_(gradient: Tensor, output: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward(gradient, output, 0, grad_input=gradient)


def _times(tall: Tensor, small: Tensor) -> Tensor:
    """`tall @ small`, which BLAS does sooner with `small` stored by columns."""
    return tall @ small.T.contiguous().T


def _outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right` for very tall matrices, which a CPU's cores share out better in slices."""
    if left.device.type != "cpu":
        return left.T @ right
    even = len(left) - len(left) % CPU_SLICES
    sliced = [matrix[:even].view(CPU_SLICES, even // CPU_SLICES, matrix.shape[1]) for matrix in (left, right)]
    return (sliced[0].mT @ sliced[1]).sum(dim=0).addmm_(left[even:].T, right[even:])
