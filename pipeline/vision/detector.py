"""An object detector from transformers, which gives a picture its candidate boxes and their names."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from ..corpus import UNNAMED
from ..detections import DetectorSettings
from ..hardware import Hardware
from ..hub import loading
from ..readers.detection_files import MAX_DETECTIONS
from .backbones import MAX_ASPECT
from .frozen_resnet import freeze

COCO_ONLY_NAMES = {"frisbee", "parking meter", "sports ball", "baseball glove", "toothbrush", "teddy bear"}
LARGEST_OTHER_LABEL_SET = 100  # COCO numbers its 80 names up to 90; Objects365 and LVIS have hundreds


class Detector:
    def __init__(self, settings: DetectorSettings, device: str, precision: str) -> None:
        self.hardware, self.min_score = Hardware.choose(device, precision), settings.min_score
        with loading(settings.name, "detector", "--detector"):
            from transformers import AutoImageProcessor, AutoModelForObjectDetection

            self.processor: Any = AutoImageProcessor.from_pretrained(settings.name, trust_remote_code=False)
            loaded: Any = AutoModelForObjectDetection.from_pretrained(
                settings.name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
            self.network, report = loaded
            if report["missing_keys"]:  # transformers would leave them random
                raise ValueError(f"it lacks {len(report['missing_keys']):,} of a detector's weights")
        self.network.eval().to(self.hardware.device)
        _speed_up_resnet(self.network, self.hardware)
        labels = self.network.config.id2label
        self.names = {int(number): UNNAMED if name == "N/A" else name for number, name in labels.items()}
        self.trained_on_coco = set(labels.values()) >= COCO_ONLY_NAMES and len(labels) <= LARGEST_OTHER_LABEL_SET
        # No padding, so that every detector's boxes are fractions of the picture itself.
        self.options: dict[str, Any] = {"do_pad": False}
        if settings.size and self.processor.size.get("height"):  # a square, whose maps must halve evenly
            self.options["size"] = dict.fromkeys(("height", "width"), round(settings.size / 32) * 32)
        elif settings.size:
            self.options["size"] = {"shortest_edge": settings.size, "longest_edge": round(settings.size * MAX_ASPECT)}

    @torch.inference_mode()
    def __call__(self, picture: Image.Image) -> tuple[np.ndarray, list[str]]:
        """[K, 4] boxes as fractions of the picture, the surest first, and their names."""
        inputs = self.processor(images=picture, return_tensors="pt", **self.options).to(self.hardware.device)
        outputs = self.network(**inputs)
        [found] = self.processor.post_process_object_detection(outputs, threshold=self.min_score, target_sizes=[(1, 1)])
        order = found["scores"].argsort(descending=True, stable=True)
        # Detectors with a sigmoid for each class list a box once for each of its likely names.
        _, firsts = np.unique(found["boxes"][order].cpu().numpy(), axis=0, return_index=True)
        order = order[np.sort(firsts)[:MAX_DETECTIONS].tolist()]
        names = [self.names.get(label, UNNAMED) for label in found["labels"][order].tolist()]
        return found["boxes"][order].clamp(0, 1).cpu().numpy(), names


def _speed_up_resnet(network: nn.Module, hardware: Hardware) -> None:
    """A timm ResNet is most of DETR's time. Only it may run in bfloat16, which is too coarse for coordinates."""

    def is_resnet(module: Any) -> bool:
        stages = [getattr(module, f"layer{number}", None) for number in range(1, 5)]
        return all(isinstance(stage, nn.Sequential) and type(stage[0]) in (BasicBlock, Bottleneck) for stage in stages)

    def going_in(_module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return inputs[0].to(hardware.dtype, memory_format=torch.channels_last)

    for resnet in list(filter(is_resnet, network.modules())):
        freeze(resnet, hardware)
        resnet.register_forward_pre_hook(going_in)
        resnet.register_forward_hook(lambda _module, _inputs, maps: [own.float() for own in maps])
