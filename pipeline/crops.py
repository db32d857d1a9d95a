"""CLIP's image vector for every region, cached beside the word vectors that it is compared with."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .building import Contents, Job, Plan, build
from .digests import FileDigests, fingerprint
from .origins import picture_places
from .pictures import Album, find_pictures, naming_bad_pictures
from .runner import Runner
from .shards import Shard, ShardSet
from .tables import Boxes, Features
from .word_models import WordModel, crop_vectors
from .workspace import Workspace

if TYPE_CHECKING:
    from PIL.Image import Image

CROP_SIDE = 224  # CLIP's own


def update_crops(
    workspace: Workspace,
    corpus: ShardSet,
    regions: ShardSet,
    digests: FileDigests,
    model: WordModel,
    name: str,
    images: str | Path | None,
    scheduler: str | None,
) -> ShardSet:
    """Crops depend on pictures and boxes alone, so mending a sentence embeds none again."""
    file_names = corpus.gathered("file_names")
    album, picture_digests = find_pictures(file_names, picture_places(workspace, images), digests)
    jobs = []
    for corpus_shard, region_shard in zip(corpus.shards, regions.shards, strict=True):
        own = corpus_shard.facts["file_names"]
        inputs = fingerprint(model.digest, region_shard.digest(Boxes), [picture_digests[name] for name in own])
        jobs.append(Job(inputs, partial(_contents, model, album, own, region_shard), len(own)))
    plan = Plan(
        workdir=workspace.root,
        folder=f"crops/{name}",
        store_kind=corpus.store_kind,
        settings={"model": model.name},
        inputs=regions.digest(Boxes),
        jobs=jobs,
        unit="images",
    )
    with naming_bad_pictures(album, file_names):
        return build(plan, Runner(scheduler))[0]


def embed_crops(model: WordModel, picture: "Image", boxes: np.ndarray) -> np.ndarray:
    """[K, 4] boxes as fractions -> [K, width] float16.

    Each crop is squeezed to a square: CLIP's own centre crop would cut the head and feet off a standing person.
    """
    from PIL.Image import Resampling

    size = np.array(picture.size)
    corners = boxes.astype(np.float64) * np.tile(size, 2)
    low = np.minimum(corners[:, :2], size - 1)
    corners = np.hstack([low, np.clip(corners[:, 2:], low + 1, size)])  # at least a pixel
    crops = [picture.resize((CROP_SIDE, CROP_SIDE), Resampling.BICUBIC, tuple(box)) for box in corners.tolist()]
    return crop_vectors(model, crops).astype(np.float16)


def _contents(model: WordModel, album: Album, file_names: list[str], region_shard: Shard) -> Contents:
    table = region_shard.read(Boxes)
    vectors = [
        embed_crops(model, album.open(name, size), boxes)
        for name, size, boxes in zip(file_names, table.image_sizes, table.fractions().rows(), strict=True)
    ]
    return [Features(np.concatenate(vectors))], {}
