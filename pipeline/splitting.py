"""Split a dataset that has no splits, by image, so that adding pictures moves none."""

from collections.abc import Iterator
from dataclasses import replace

from .corpus import UNSPLIT, Image
from .digests import DIGEST_LENGTH, fingerprint
from .shards import Shard, ShardSet
from .tables import Targets, Words

SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}


def assign_splits(images: list[Image], previous: ShardSet | None) -> bool:
    """Give unsplit examples a split, in place. Returns whether there were any."""
    if not any(example.split == UNSPLIT for image in images for example in image.examples):
        return False
    shards = previous.shards if previous and previous.settings.get("split_by_vlg") else []
    before = {image_id: split for shard in shards for image_id, split in _splits_in(shard)}
    draws = {image.id: int(fingerprint("split", image.id), 16) / 16**DIGEST_LENGTH for image in images}
    splits = {image_id: before.get(image_id) or _split_at(draw) for image_id, draw in draws.items()}
    # Chance may leave a handful of pictures with no train or no val, and training needs both.
    new = sorted(draws.keys() - before.keys(), key=draws.__getitem__)
    if new and "train" not in splits.values():
        splits[new.pop(0)] = "train"
    if new and len(images) > 1 and "val" not in splits.values():
        spare = [image_id for image_id in new if splits[image_id] != "train" or [*splits.values()].count("train") > 1]
        splits |= dict.fromkeys(spare[-1:], "val")
    for image in images:
        image.examples[:] = [replace(example, split=splits[image.id]) for example in image.examples]
    return True


def _splits_in(shard: Shard) -> Iterator[tuple[str, str]]:
    ids, splits = shard.facts["image_ids"], list(shard.facts["splits"])
    if len(splits) == 1:  # as is usual, so a damaged shard can be made again as it was
        yield from ((image_id, splits[0]) for image_id in ids)
    elif shard.is_readable():
        for image, split in zip(shard.read(Words).example_images, shard.read(Targets).split_ids, strict=True):
            yield ids[image], splits[split]


def _split_at(draw: float) -> str:
    for split, share in SHARES.items():
        if (draw := draw - share) < 0:
            return split
    return "train"
