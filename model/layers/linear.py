"""Linear layers and embedding tables, where PyTorch's own are slow.

Float32 products go through oneDNN: PyTorch sends them to MKL, which leaves AVX-512 unused on AMD's CPUs.
"""

from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...pipeline.hardware import has_bfloat16

_HAS_AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_TYPES = [torch.float32] * _HAS_AVX512 + [torch.bfloat16] * (_HAS_AVX512 and has_bfloat16(torch.device("cpu")))
FEWEST_PACKED = 2**17  # weights
INITIAL_SPREAD = 0.02  # BERT's
USUAL_ROWS = 1024
FEWEST_OPERATIONS = 2**23  # below this, preparing a kernel for a new shape costs more than it saves


class Linear(nn.Linear):
    """In scoring on a CPU it keeps its weights in oneDNN's own layout, which every product would otherwise make.

    They are kept until the next `train()` or `eval()`, so call one of those after changing the weights.
    """

    _packed: tuple[torch.dtype, Tensor, Tensor | None] | None = None

    def forward(self, input: Tensor, gelu: bool = False) -> Tensor:
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else input.dtype
        is_scoring = not (self.training or torch.is_grad_enabled())
        if not (is_scoring and input.is_cpu and dtype in _ONEDNN_TYPES and self.weight.numel() >= FEWEST_PACKED):
            output = linear(input, self.weight, self.bias)
            return functional.gelu(output) if gelu else output
        if not self._packed or self._packed[0] != dtype:
            weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach().to(dtype), USUAL_ROWS)
            self._packed = dtype, weight, None if self.bias is None else self.bias.to(dtype)
        then = ("gelu", [], "none") if gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(input.to(dtype), *self._packed[1:], *then)

    def train(self, mode: bool = True) -> Self:
        self._packed = None
        return super().train(mode)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`."""
    if _suits_onednn(inputs, weight):
        return cast(Tensor, _OneDnnLinear.apply(inputs, weight, bias))
    return functional.linear(inputs, weight, bias)


def add_linear(sums: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    """`sums + linear(inputs, weight)`, with no gradient. It may overwrite `sums`."""
    if _suits_onednn(inputs, weight):
        return torch.ops.mkldnn._linear_pointwise.binary(inputs, sums, weight.contiguous(), None, "add")
    return sums.addmm_(inputs, weight.T)


def table(rows: int, width: int) -> nn.Embedding:
    """`nn.Embedding`'s own start, on the meta device, would import torch's compiler: two seconds for every `eval`."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width).uniform_(-1, 1), freeze=False)


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    is_float32 = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = inputs.ndim == 2 and inputs.numel() * len(weight) >= FEWEST_OPERATIONS
    return _HAS_AVX512 and inputs.is_cpu and is_float32 and is_large


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.T.is_contiguous():  # oneDNN has fast kernels only for dense layouts
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), [gradient], needed = ctx.saved_tensors, gradients, ctx.needs_input_grad
        return (
            _product(gradient, weight.T) if needed[0] else None,
            _product(gradient.T, inputs.T) if needed[1] else None,
            gradient.sum(dim=0) if needed[2] else None,
        )
