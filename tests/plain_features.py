"""Fast R-CNN features the textbook way: the tests' reference and the benchmarks' baseline."""

import numpy as np
import torch
from PIL import Image
from torchvision.ops import roi_align


def plain_fast_rcnn(network, picture, boxes, size):
    """The network as timm made it; `size` is the (width, height) to scale the picture to."""
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    pixels = torch.from_numpy(np.array(picture.resize(size, Image.Resampling.BILINEAR))).permute(2, 0, 1) / 255
    with torch.no_grad():
        stem = network.maxpool(network.act1(network.bn1(network.conv1(((pixels - mean) / std)[None]))))
        feature_map = network.layer3(network.layer2(network.layer1(stem)))
        scaled = torch.from_numpy(boxes) * torch.tensor([size[0] / picture.width, size[1] / picture.height] * 2)
        return network.layer4(roi_align(feature_map, [scaled], 14, 1 / 16, aligned=True)).mean(dim=(2, 3)).numpy()
