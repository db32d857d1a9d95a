"""Read a dataset into the workspace's corpus shards."""

import gc
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from .building import Contents, Job, Plan, build
from .corpus import MAX_WORDS, REFER, Image, Source
from .digests import FileDigests, fingerprint
from .errors import UserError, listing
from .picture_names import image_key
from .pictures import find_album
from .progress import log
from .ragged import Ragged
from .readers import read_corpus
from .runner import Runner
from .shards import ShardSet
from .splitting import assign_splits
from .store import DEFAULT_STORE
from .tables import Boxes, Labels, Names, Refs, Sentences, Targets, Words, number_strings
from .words import split_words
from .workspace import CORPUS, Workspace

IMAGES_PER_SHARD = 256
PAIRS_PER_SHARD = 2**22  # of nodes, which edges join. 256 of RefCOCO's images have a quarter of this
USUAL_TOKENS = 10


def ingest(
    workspace: Workspace, source: Source, digests: FileDigests, store_kind: str | None, images_per_shard: int
) -> ShardSet:
    """The corpus of `source`. Its files are read only if they have changed."""
    previous = ShardSet.open(workspace.root, CORPUS)
    store_kind = (store_kind or "").rstrip("/") or (previous.store_kind if previous else DEFAULT_STORE)
    inputs = _inputs(source, previous.gathered("file_names") if previous else [], digests)
    known_as = previous and (previous.settings["dataset"], previous.inputs, previous.store_kind)
    if previous and known_as == (source.name, inputs, store_kind) and previous.is_untouched():
        return previous

    with _without_garbage_collection():
        corpus = read_corpus(source)
        inputs = _inputs(source, [image.file_name for image in corpus.images], digests)
        # A corpus that nothing was built on, say after a wrong --images, is not worth defending.
        if previous and previous.inputs != inputs and any(workspace.root.glob("regions/*/*")):
            _check_same_dataset(workspace, previous, source, corpus.images)
        if REFER in source.tasks:
            blanks = sum(not example.text.strip() for image in corpus.images for example in image.examples)
            corpus.untidy["blank sentences, kept"] = blanks
        is_unsplit = assign_splits(corpus.images, previous)
        jobs = [
            Job(fingerprint(inputs, [image.id for image in images]), partial(_contents, images, source), len(images))
            for images in _group(corpus.images, previous, images_per_shard, REFER in source.tasks)
        ]
        settings = {
            "dataset": source.name,
            "format": source.format,
            "tasks": list(source.tasks),
            "untidy": dict(+corpus.untidy),
            "categories": corpus.categories,
            "split_by_vlg": is_unsplit,
        }
        plan = Plan(
            workdir=workspace.root,
            folder=CORPUS,
            store_kind=store_kind,
            settings=settings,
            inputs=inputs,
            jobs=jobs,
            unit="images",
        )
        return build(plan, Runner())[0]


def _inputs(source: Source, file_names: list[str], digests: FileDigests) -> str:
    files, pictures = [digests.of_file(file) for file in source.files], []
    if source.sized_by_pictures and file_names:
        with suppress(UserError):  # reading the dataset will say what is wrong
            album = find_album(file_names, source.picture_folders, digests)
            pictures = [album.digest(name, digests) for name in sorted(file_names)]
    return fingerprint(files, pictures, source.format)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Annotations are millions of small objects with no cycles, which the collector would scan again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _check_same_dataset(workspace: Workspace, previous: ShardSet, source: Source, images: list[Image]) -> None:
    known = set(map(image_key, previous.gathered("file_names")))
    dropped = known.difference(image_key(image.file_name) for image in images)
    if previous.settings["dataset"] != source.name or len(dropped) > len(known) / 2:
        raise UserError(
            f"The workspace {workspace.root} holds another dataset, {previous.settings['dataset']}, with "
            f"{len(known):,} images. Give {source.name} a workspace of its own with --workdir."
        )
    if dropped:
        log.info("Images that are no longer in the dataset leave the workspace: %s.", f"{len(dropped):,}")


def _group(images: list[Image], previous: ShardSet | None, images_per_shard: int, has_edges: bool) -> list[list[Image]]:
    """Images stay in the shard that they had, so that nothing is extracted twice. New ones get new shards."""
    unplaced, followers = {image.id: image for image in images if not image.follows}, defaultdict(list)
    for image in images:
        followers[image.follows].append(image)
    groups = [
        [unplaced.pop(image_id) for image_id in shard.facts["image_ids"] if image_id in unplaced]
        for shard in (previous.shards if previous else [])
    ]
    # Splits are kept apart so that scoring one opens no other's shards. Within a split the order is scrambled,
    # because training shuffles only a few shards at a time and files are often sorted.
    by_splits = defaultdict(list)
    for image in sorted(unplaced.values(), key=lambda image: fingerprint(image.id)):
        by_splits[tuple(sorted({example.split for example in image.examples}))].append(image)
    for _, alike in sorted(by_splits.items()):
        pairs = sum((len(image.boxes) + USUAL_TOKENS) ** 2 * len(image.examples) for image in alike) * has_edges
        count = min(math.ceil(max(len(alike) / images_per_shard, pairs / PAIRS_PER_SHARD)), len(alike))
        groups += [alike[start::count] for start in range(count)]
    return [[own for image in group for own in (image, *followers[image.id])] for group in groups if group]


def _contents(images: list[Image], source: Source) -> Contents:
    examples = [example for image in images for example in image.examples]
    words, word_ids = number_strings(split_words(example.text) for example in examples)
    for example, length in zip(examples, word_ids.lengths.tolist(), strict=True):
        if length > MAX_WORDS:
            raise UserError(
                f"Sentence {example.id} has {length:,} words, and the limit is {MAX_WORDS}. "
                f"Shorten it in {listing([file.name for file in source.annotations], 3)}."
            )
    splits = Counter(example.split for example in examples)
    split_ids = {split: number for number, split in enumerate(splits)}
    tables = [
        Boxes(
            image_sizes=np.array([(image.width, image.height) for image in images], np.float32),
            boxes=Ragged.from_arrays([image.boxes for image in images]),
        ),
        Names(*number_strings(image.names for image in images)),
        Words(np.repeat(np.arange(len(images)), [len(image.examples) for image in images]), words, word_ids),
        Targets(
            split_ids=np.array([split_ids[example.split] for example in examples], np.int32),
            target_boxes=np.array([example.target for example in examples], np.float32).reshape(-1, 4),
        ),
        Refs(np.array([example.ref for example in examples], np.int32)),
        Sentences([example.id for example in examples], [example.text for example in examples]),
    ]
    if REFER not in source.tasks:
        tables.append(Labels([example.label for example in examples]))
    facts = {
        "image_ids": [image.id for image in images],
        "file_names": [image.file_name for image in images],
        "splits": dict(splits),
        "longest_sentence_bytes": max((len(example.text.encode()) for example in examples), default=0),
    }
    return tables, facts
