"""Check and time the paper-size model on one device, on made-up shards: `python -m benchmarks.gpu`.

It needs only torch, transformers and h5py, and no download or installation.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from made_up import random_model
from plain import pad, plain_copy, plain_loss, plain_names, worst_gradient_error

from vlg.model.data import Data
from vlg.model.lexicon import Lexicon
from vlg.model.refer.stream import ReferStream
from vlg.model.session import GPU_WORKERS, SCORING_BATCH
from vlg.model.tasks.refer import LOSSES
from vlg.pipeline.hardware import Hardware, has_bfloat16
from vlg.pipeline.ragged import Ragged, offsets_of
from vlg.pipeline.tables import Boxes, Edges, Names, Targets, Words

from .inputs import FEATURE_WIDTH, made_up_features, write_set
from .measuring import rate, table
from .models import ENCODERS, RECIPE, plain_rate, vlg_rate

IMAGES, SENTENCES_PER_IMAGE, SHARDS = 256, 7, 8  # per shard, as in RefCOCO+
WORDS = [f"word{number}" for number in range(3000)]


def made_up_shard(seed):
    """A corpus, a region and an edge shard. As in RefCOCO+, examples average 19 nodes, with a long tail."""
    generator = np.random.default_rng(seed)
    region_counts = (3 + generator.gamma(1.3, 6.5, IMAGES)).astype(int).clip(max=62)
    images = np.repeat(np.arange(IMAGES), SENTENCES_PER_IMAGE)
    word_counts = generator.geometric(0.25, len(images)).clip(max=24)
    corners = np.sort(generator.random((region_counts.sum(), 2, 2), np.float32), axis=1).reshape(-1, 4)
    boxes = Boxes(np.ones((IMAGES, 2), np.float32), Ragged(corners, offsets_of(region_counts)))
    names = Names(WORDS[:80], Ragged(generator.integers(80, size=len(corners)), boxes.boxes.offsets))
    words = Words(
        images, WORDS, Ragged(generator.integers(len(WORDS), size=word_counts.sum()), offsets_of(word_counts))
    )
    targets = Targets(np.zeros(len(images), np.int32), corners[boxes.boxes.offsets[images] + 1])
    pairs = (word_counts + region_counts[images] + 3) ** 2
    features, facts = made_up_features(len(corners))
    return {
        "corpus": ([words, targets], {"splits": {"train": len(images)}}),
        "regions/made-up": ([boxes, names, features], facts),
        "edges/made-up": ([Edges(Ragged(generator.random((pairs.sum(), 1), np.float32), offsets_of(pairs)))], {}),
    }


def made_up_data(workdir):
    shards = [made_up_shard(seed) for seed in range(SHARDS)]
    corpus, regions, edges = (
        write_set(workdir, folder, {"type": "clip"}, [partial(shard.get, folder) for shard in shards])
        for folder in shards[0]
    )
    return Data(corpus, regions, (edges,))


def check_parity(stream, encoder, hardware):
    """The model on the device against the plain version in float32 on the CPU."""
    model = random_model(replace(RECIPE, dropout=0.0), encoder, FEATURE_WIDTH)
    plain, padded, batch = plain_copy(model), pad(stream.samples(0)), next(stream.batches([0]))
    expected = plain(padded)
    plain_loss(RECIPE.loss, expected, padded).backward()
    model.to(hardware.device)
    with hardware.autocast():
        logits = model(batch)
    LOSSES[RECIPE.loss](logits, batch).backward()

    logit_error = float((logits.detach().cpu() - expected.detach()[padded.region_mask]).abs().max())
    gradients = plain_names({name: parameter.grad.cpu() for name, parameter in model.named_parameters()})
    gradient_error = worst_gradient_error(gradients, {name: value.grad for name, value in plain.named_parameters()})
    print(f"{hardware.precision}: logits differ by {logit_error:.1e}, gradients by up to {gradient_error:.1%}")
    logit_limit, gradient_limit = (1e-3, 0.01) if hardware.precision == "fp32" else (0.1, 0.5)
    return logit_error < logit_limit and gradient_error < gradient_limit


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--encoder", choices=ENCODERS, default="paper size")
    parser.add_argument("--steps", type=int, default=1000, help="the plain version is timed on a tenth of them")
    options = parser.parse_args()
    single, encoder = Hardware.choose(options.device, "fp32"), ENCODERS[options.encoder]
    device = single.device
    choices = [single, replace(single, precision="bf16")] if has_bfloat16(device) else [single]
    workers = GPU_WORKERS if device.type == "cuda" else 0
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", "with torch", torch.__version__)

    with tempfile.TemporaryDirectory() as workdir:
        lexicon = Lexicon({word: [1000 + number] for number, word in enumerate(WORDS)}, 101, 102, 500)
        stream_of = partial(ReferStream, made_up_data(workdir), lexicon, "train", device=device, seed=0)
        agreements = [check_parity(stream_of(batch_size=8), encoder, hardware) for hardware in choices]

        columns = "Work", "Precision", "Plain, batch 16", "vlg", "Batch", "Over plain fp32", "At equal precision"
        row = table("Sentences per second", *columns)
        for work, batch_size in (("train", RECIPE.batch_size), ("score", SCORING_BATCH[device.type])):
            learns, plain = work == "train", []
            for hardware in choices:
                plain.append(plain_rate(stream_of(batch_size=64), learns, encoder, -(-options.steps // 10), hardware))
                ours = vlg_rate(stream_of(batch_size=batch_size), learns, encoder, options.steps, hardware, workers)
                ratios = f"{ours / plain[0]:.1f}x", f"{ours / plain[-1]:.1f}x"
                row(work, hardware.precision, rate(plain[-1]), rate(ours), batch_size, *ratios)
    if not all(agreements):
        raise SystemExit("The model disagrees with the plain version.")


if __name__ == "__main__":
    main()
