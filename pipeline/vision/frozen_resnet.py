"""Rewrite a timm ResNet so that it computes the same features with less work. It can then no longer be trained."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..hardware import Hardware

FROZEN_NORM_EPSILON = 1e-5  # that of the detectors' own batch norms, which do not store it
WINOGRAD_FROM_CHANNELS = 128  # below this, the transforms cost what they save


def freeze(resnet: Any, hardware: Hardware) -> None:
    _fold_batch_norms(resnet)
    resnet.requires_grad_(False).to(hardware.device, hardware.dtype, memory_format=torch.channels_last)
    if hardware.device.type == "cpu" and _onednn_runs(hardware.dtype):
        for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
            for number, block in enumerate(stage):
                if all(type(part) in (nn.Conv2d, nn.ReLU, nn.Identity, nn.Sequential) for part in block.children()):
                    stage[number] = _CpuBlock(block)


def _onednn_runs(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _fold_batch_norms(module: nn.Module) -> None:
    """Merge each batch norm into the convolution before it. timm's ResNets declare their layers in running order."""
    for (_, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if type(conv) is nn.Conv2d and (type(norm) is nn.BatchNorm2d or "FrozenBatchNorm2d" in type(norm).__name__):
            frozen: Any = norm
            statistics = frozen.running_mean, frozen.running_var, getattr(frozen, "eps", FROZEN_NORM_EPSILON)
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, *statistics, frozen.weight, frozen.bias
            )
            setattr(module, norm_name, nn.Identity())
    for child in module.children():
        _fold_batch_norms(child)


class _CpuBlock(nn.Module):
    """A residual block of convolutions and ReLUs alone."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        *inner, last = (part for part in block.children() if type(part) is nn.Conv2d)
        self.inner = nn.Sequential(*(_Winograd(conv) if _Winograd.suits(conv) else _Fused(conv) for conv in inner))
        self.last = _Fused(last)
        self.shortcut = block.downsample or nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return self.last(self.inner(maps), self.shortcut(maps))


class _Fused(nn.Module):
    """relu(conv(maps) + shortcut) in one pass over memory, by the oneDNN operator that `torch.compile` would pick."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.arguments = conv.weight, conv.bias, conv.padding, conv.stride, conv.dilation, conv.groups

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """It overwrites `shortcut`."""
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(maps, *self.arguments, "relu", [], "")
        shortcut = shortcut.contiguous(memory_format=torch.channels_last)
        add_to = torch.ops.mkldnn._convolution_pointwise_.binary
        return add_to(shortcut, maps, *self.arguments, "add", 1.0, "relu", [], "")


# Winograd's F(4, 3) from the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016). The Kronecker square of
# each matrix applies it along both axes of a flattened tile.
_TO_POINTS = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL_TO_POINTS_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_FROM_POINTS = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def _on_both_axes(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


class _Winograd(nn.Module):
    """relu(conv(maps)) for a 3 x 3 kernel, with 36 products for each 4 x 4 tile of outputs in place of 144."""

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        """bfloat16 has too few digits for the transforms."""
        layout = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.weight.dtype
        return (
            layout == ((3, 3), (1, 1), (1, 1), (1, 1), 1, torch.float32) and conv.in_channels >= WINOGRAD_FROM_CHANNELS
        )

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.to_points, self.from_points = _on_both_axes(_TO_POINTS), _on_both_axes(_FROM_POINTS)
        kernel = _on_both_axes(_KERNEL_TO_POINTS_TIMES_24) / 24**2 @ conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.kernel = kernel.view(36, conv.in_channels, conv.out_channels)
        self.bias: Any = conv.bias

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        rows, columns = -(-height // 4), -(-width // 4)
        padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = (self.to_points @ tiles).view(36, -1, channels) @ self.kernel
        outputs = (self.from_points @ products.view(36, -1)).view(4, 4, count, rows, columns, -1)
        outputs = outputs.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
        return (outputs[:, :height, :width] + self.bias).relu_().permute(0, 3, 1, 2)
