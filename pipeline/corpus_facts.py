"""What a corpus holds, from its manifest alone."""

from collections import Counter

from .corpus import REFER
from .shards import ShardSet


def images_of(corpus: ShardSet) -> dict[str, str]:
    """File names by image id."""
    return dict(zip(corpus.gathered("image_ids"), corpus.gathered("file_names"), strict=True))


def is_refer(corpus: ShardSet) -> bool:
    return REFER in corpus.settings["tasks"]


def split_sizes(corpus: ShardSet) -> dict[str, int]:
    """The number of examples in each split."""
    return dict(sorted(sum((Counter(shard.facts["splits"]) for shard in corpus.shards), Counter()).items()))
