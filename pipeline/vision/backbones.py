"""Pretrained vision networks that turn a picture and its boxes into a vector per box."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torchvision.ops import roi_align

from ..errors import UserError, listing
from ..hardware import Hardware
from ..hub import hush_transformers, loading, read_weights, weights_in
from .frozen_resnet import freeze

MAX_ASPECT = 1000 / 600  # Fast R-CNN's limit on the long side, relative to the short one
REGIONS_PER_PASS = 32
MOST_EXTRA_TOKENS = 9  # a class token and registers


class Backbone(ABC):
    def __init__(self, mean: Sequence[float], std: Sequence[float], image_size: int, hardware: Hardware) -> None:
        self.image_size = image_size
        self.hardware = hardware
        self._mean = 255 * torch.tensor(mean, device=hardware.device)
        self._std = 255 * torch.tensor(std, device=hardware.device)

    @torch.inference_mode()
    def __call__(self, picture: Image.Image, boxes: np.ndarray) -> np.ndarray:
        """[K, 4] boxes, as fractions of the picture's width and height -> [K, width] float16."""
        width, height = self.input_size(*picture.size)
        resized = np.array(picture.resize((width, height), Image.Resampling.BILINEAR))
        pixels = (torch.from_numpy(resized).to(self.hardware.device) - self._mean) / self._std
        pixel_boxes = torch.from_numpy(boxes * np.array([width, height] * 2, np.float32)).to(self.hardware.device)
        # [H, W, 3] viewed as [1, 3, H, W] is channels-last, which convolutions run fastest on.
        features = self.describe(pixels[None].permute(0, 3, 1, 2), pixel_boxes)
        return features.to(torch.float16).cpu().numpy()

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = self.image_size * min(1 / min(width, height), MAX_ASPECT / max(width, height))
        return max(round(width * scale), 1), max(round(height * scale), 1)

    @abstractmethod
    def describe(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """[1, 3, H, W] and [K, 4] in its pixels -> [K, width]."""


class FastRcnn(Backbone):
    """A ResNet's first stages see the picture once; its last stage sees each region (Girshick, 2015)."""

    STRIDE = 16
    REGION_SIDE = 14

    def __init__(self, resnet: Any, image_size: int, hardware: Hardware) -> None:
        super().__init__(resnet.pretrained_cfg["mean"], resnet.pretrained_cfg["std"], image_size, hardware)
        freeze(resnet, hardware)
        stem = resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool
        self.trunk = nn.Sequential(*stem, resnet.layer1, resnet.layer2, resnet.layer3)
        self.head = resnet.layer4

    def describe(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        feature_map = self.trunk(pixels.to(self.hardware.dtype))
        features = []
        for some in boxes.split(REGIONS_PER_PASS):
            regions = _align(feature_map, some / self.STRIDE, self.REGION_SIDE)
            features.append(self.head(regions).mean(dim=(2, 3), dtype=torch.float32))
        return torch.cat(features)


class PooledMap(Backbone):
    """Any other network: a region is the mean of the final feature map inside its box."""

    def __init__(
        self, network: nn.Module, mean: Sequence[float], std: Sequence[float], image_size: int, hardware: Hardware
    ) -> None:
        super().__init__(mean, std, image_size, hardware)
        self.network: Any = network.to(hardware.device)
        self.stride, self.fewest_cells = 32, 1

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        """Whole cells, so that the map covers the picture exactly."""
        cells = (max(round(side / self.stride), self.fewest_cells) for side in super().input_size(width, height))
        width, height = (count * self.stride for count in cells)
        return width, height

    def describe(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        with self.hardware.autocast():
            feature_map = self.final_map(pixels).float()
        cells_per_pixel = [feature_map.shape[axis] / pixels.shape[axis] for axis in (3, 2, 3, 2)]
        return _align(feature_map, boxes * boxes.new_tensor(cells_per_pixel), 1).flatten(1)

    @abstractmethod
    def final_map(self, pixels: Tensor) -> Tensor:
        """[1, 3, H, W] -> [1, width, rows, columns]."""


class TimmMap(PooledMap):
    def __init__(self, network: Any, image_size: int, hardware: Hardware) -> None:
        config = network.pretrained_cfg
        super().__init__(network, config["mean"], config["std"], image_size, hardware)
        self.stride = network.feature_info[-1]["reduction"]
        self.square: int | None = None
        if config.get("fixed_input_size"):  # learned positions: every picture is squeezed to one square
            self.square = super().input_size(1, 1)[0]
            if hasattr(network, "set_input_size"):
                network.set_input_size(img_size=(self.square, self.square))
                network.to(hardware.device)  # it may have made new masks on the CPU
            elif self.square != config["input_size"][-1]:
                raise UserError(f"This backbone takes one size only. Give --image-size {config['input_size'][-1]}.")

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return (self.square, self.square) if self.square else super().input_size(width, height)

    def final_map(self, pixels: Tensor) -> Tensor:
        return self.network.forward_intermediates(pixels, indices=1, norm=True, intermediates_only=True)[0]


class TransformersMap(PooledMap):
    def __init__(self, name: str, image_size: int, hardware: Hardware) -> None:
        from transformers import AutoImageProcessor, AutoModel

        hush_transformers()
        processor: Any = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        loaded: Any = AutoModel.from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        network, report = loaded
        if missing := [key for key in report["missing_keys"] if "pooler" not in key]:  # they would be left random
            raise UserError(f"The backbone {name} lacks weights: {listing(missing, 5)}.")
        network = getattr(network.eval(), "vision_model", network)
        super().__init__(network, *_normalisation(processor, name), image_size, hardware)
        # A map no larger than a Swin's window shrinks that window for good.
        window = getattr(network.config, "window_size", None)
        self.fewest_cells = window + 1 if isinstance(window, int) else 1
        if hasattr(network.config, "patch_size") and not hasattr(network.config, "depths"):  # a ViT with no stages
            self.stride = network.config.patch_size
        resizable = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def final_map(self, pixels: Tensor) -> Tensor:
        output = self.network(pixel_values=pixels, **self.options).last_hidden_state
        if output.ndim == 4:
            return output
        rows, columns = (side // self.stride for side in pixels.shape[2:])
        if output.shape[1] - rows * columns not in range(MOST_EXTRA_TOKENS + 1):
            raise UserError("The backbone's last tokens are not a map of the picture. Choose another.")
        patches = output[:, -rows * columns :]  # class and register tokens come first
        return patches.transpose(1, 2).unflatten(2, (rows, columns))


def _normalisation(processor: Any, name: str) -> tuple[list[float], list[float]]:
    """The mean and deviation that the processor in fact applies. Its attributes do not always say."""
    colours = (0, 0, 0), (255, 255, 255), (255, 0, 0)
    flat = processor(images=[Image.new("RGB", (64, 64), colour) for colour in colours], return_tensors="pt")
    black, white, red = (own[:, own.shape[1] // 2, own.shape[2] // 2].double() for own in flat["pixel_values"])
    if not torch.allclose(red, torch.cat([white[:1], black[1:]]), atol=1e-4):
        raise UserError(f"The backbone {name} does not take its colours as RGB. Choose another.")
    return (black / (black - white)).tolist(), (1 / (white - black)).tolist()


def load_backbone(name: str, image_size: int, device: str, precision: str) -> Backbone:
    """`name` is a timm model's name, or the hub name or folder of a timm or transformers model."""
    hardware = Hardware.choose(device, precision)
    with loading(name, "backbone", "--backbone", uses_transformers=False):
        timm_name = _timm_name(name)
        if timm_name is None:
            backbone: Backbone = TransformersMap(name, image_size, hardware)
        else:
            network = timm.create_model(timm_name, pretrained=not Path(name).is_dir()).eval()
            if Path(name).is_dir():  # timm's own reader would run a file's code
                network.load_state_dict(read_weights(weights_in(Path(name))))
            if isinstance(network, ResNet):
                return FastRcnn(network, image_size, hardware)
            backbone = TimmMap(network, image_size, hardware)
        backbone(Image.new("RGB", (4, 3)), np.array([[0, 0, 1, 1]], np.float32))  # not every design has a final map
        return backbone


def _timm_name(name: str) -> str | None:
    """What timm calls the model; None if it is one of transformers'."""
    if Path(name).is_dir():
        config, source = Path(name) / "config.json", "local-dir"
    elif "/" in name:
        from huggingface_hub import hf_hub_download

        config, source = Path(hf_hub_download(name, "config.json")), "hf-hub"
    else:
        return name
    return f"{source}:{name}" if "architecture" in json.loads(config.read_bytes()) else None


def _align(feature_map: Tensor, boxes: Tensor, side: int) -> Tensor:
    """RoIAlign of [K, 4] boxes given in cells -> [K, width, side, side], channels last.

    It weighs rows and columns apart, so it is two matrix products, which are several times as fast as its own kernel.
    """
    rows, columns = feature_map.shape[2:]
    by_row, by_column = (
        _weights(boxes[:, first::2], cells, side).to(feature_map.dtype) for first, cells in ((1, rows), (0, columns))
    )
    strips = by_row.flatten(0, 1) @ feature_map[0].permute(1, 2, 0).flatten(1)  # [K * side, columns * width]
    return (by_column[:, None] @ strips.view(len(boxes), side, columns, -1)).permute(0, 3, 1, 2)


def _weights(spans: Tensor, cells: int, side: int) -> Tensor:
    """[K, 2] starts and ends along one axis -> [K, side, cells], each cell's part in each of RoIAlign's bins.

    `aligned` puts a cell's value at its centre, not at its corner.
    """
    start, end = spans.T
    end = torch.maximum(end, start + 1e-3)  # a box with no width would get no sampling points, and so no features
    boxes = torch.stack([start, torch.zeros_like(start), end, torch.ones_like(end)], dim=1)
    one_hot = torch.eye(cells, device=spans.device)[None, :, None]  # a picture one cell high, with a channel per cell
    return roi_align(one_hot, [boxes], output_size=[1, side], aligned=True)[:, :, 0].mT
