"""Linear layers and embedding tables, where PyTorch's own are slow.

Float32 products go through oneDNN: PyTorch sends them to MKL, which leaves AVX-512 unused on AMD's CPUs.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
FEWEST_OPERATIONS = 2**23  # below this, preparing a kernel for a new shape costs more than it saves


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`."""
    if _suits_onednn(inputs, weight):
        return cast(Tensor, _OneDnnLinear.apply(inputs, weight, bias))
    return functional.linear(inputs, weight, bias)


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
