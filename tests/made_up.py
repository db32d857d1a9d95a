"""Random models and samples. Like `plain`, this needs only torch, so a bare GPU machine can use it."""

import numpy as np
import torch

from vlg.model.layers.encoder_shape import EncoderShape
from vlg.model.refer.architecture import Architecture
from vlg.model.refer.network import ReferModel
from vlg.model.refer.samples import Regions, Sample

TINY = EncoderShape(vocabulary=50, positions=40, width=16, layers=3, heads=4, feed_forward_width=24)
BERT_BASE_6 = EncoderShape(vocabulary=30522, positions=512, width=768, layers=6, heads=12, feed_forward_width=3072)
BERT_TINY = EncoderShape(vocabulary=30522, positions=512, width=128, layers=2, heads=2, feed_forward_width=512)


def random_model(recipe, encoder=TINY, feature_width=6, edge_channels=1, seed=0):
    """With PyTorch's own starting values, so that no part is zero and every part matters."""
    torch.manual_seed(seed)
    return ReferModel(Architecture.of(recipe, encoder, feature_width, edge_channels))


def random_regions(generator, count, feature_width, vocabulary):
    corners = np.sort(generator.random((count, 2, 2), np.float32), axis=1).reshape(count, 4)
    tag_lengths = generator.integers(0, 3, count)
    features = generator.random((count, feature_width)).astype(np.float16)
    return Regions(corners, features, generator.integers(vocabulary, size=tag_lengths.sum()), tag_lengths)


def random_sample(generator, regions, tokens, edge_channels, vocabulary):
    nodes = tokens + len(regions.boxes) + 1
    edges = generator.standard_normal((nodes, nodes, edge_channels), np.float32) if edge_channels else None
    right = generator.random(len(regions.boxes)) < 0.1
    right[generator.integers(len(right))] = True
    return Sample(generator.integers(vocabulary, size=tokens), regions, edges, right)


def random_samples(model, count, seed=0):
    """Of very unequal lengths, some sharing an image."""
    generator, architecture = np.random.default_rng(seed), model.architecture
    vocabulary, channels = architecture.encoder.vocabulary, architecture.graph and architecture.graph.edge_channels
    images = [
        random_regions(generator, int(generator.integers(1, 14)), architecture.feature_width, vocabulary)
        for _ in range(count // 2 + 1)
    ]
    return [
        random_sample(
            generator, images[generator.integers(len(images))], int(generator.integers(2, 12)), channels, vocabulary
        )
        for _ in range(count)
    ]
