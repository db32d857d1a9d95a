"""One example as the model sees it, and a loaded shard that hands them out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..pipeline.candidates import right_candidates
from ..pipeline.edge_types import edge_type
from ..pipeline.errors import UserError
from ..pipeline.ragged import Ragged
from ..pipeline.tables import Boxes, Edges, Features, Names, Targets, Words
from .data import Data
from .lexicon import Lexicon

NODES_BESIDE_WORDS_AND_REGIONS = 3  # [CLS], [SEP] and [END]


@dataclass(frozen=True, eq=False, slots=True)
class Regions:
    """An image's K candidates, the whole image first. Sentences about one image share one object."""

    boxes: np.ndarray
    """[K, 4] as fractions of the image's width and height."""
    features: np.ndarray
    """[K, width]."""
    tag_ids: np.ndarray
    """The word pieces of all K names."""
    tag_lengths: np.ndarray
    """[K] how many of them belong to each."""


@dataclass(frozen=True, slots=True)
class Sample:
    """Its N = T + K + 1 nodes are its tokens, its regions and [END]."""

    token_ids: np.ndarray
    """[T] with [CLS] and [SEP]."""
    regions: Regions
    edges: np.ndarray | None
    """[N, N, D]."""
    right: np.ndarray
    """[K] whether each candidate counts as the target."""


class SampleTable:
    """The tables of one shard, joined and tokenised."""

    def __init__(
        self,
        lexicon: Lexicon,
        words: Words,
        boxes: Boxes,
        names: Names,
        features: Features,
        right: Ragged,
        edge_sets: Sequence[tuple[str, Edges]],
    ) -> None:
        self.right = right
        self._images = words.example_images
        self._edge_sets = [(edge_type(type).expand, table.edges) for type, table in edge_sets]
        self._regions = _regions(lexicon, boxes, names, features)

        examples, word_counts = len(words.word_ids), words.word_ids.lengths
        pieces = lexicon.look_up(words.words).take(words.word_ids.values)  # a row for each word of each sentence
        sentence_offsets = pieces.offsets[words.word_ids.offsets]
        if (too_long := np.flatnonzero(np.diff(sentence_offsets) > lexicon.max_pieces)).size:
            opening = " ".join(words.words[word] for word in words.word_ids[too_long[0]][:8])
            raise UserError(f'The sentence "{opening[:80]}..." has over {lexicon.max_pieces} word pieces. Shorten it.')
        start, separator = (Ragged.constant(token, examples) for token in (lexicon.start, lexicon.separator))
        self._tokens = Ragged.side_by_side([start, Ragged(pieces.values, sentence_offsets), separator])

        # Stored edges join whole words. Each piece takes its word's place; the other nodes follow in order.
        word_nodes = Ragged.counting(np.ones(examples, np.int64), word_counts).values
        piece_nodes = Ragged(np.repeat(word_nodes, pieces.lengths), sentence_offsets)
        self._stored_node_counts = word_counts + right.lengths + NODES_BESIDE_WORDS_AND_REGIONS
        later_nodes = Ragged.counting(word_counts + 1, self._stored_node_counts - word_counts - 1)
        self._stored_nodes = Ragged.side_by_side([Ragged.constant(0, examples), piece_nodes, later_nodes])

    def __getitem__(self, example: int) -> Sample:
        nodes, count = self._stored_nodes[example], self._stored_node_counts[example]
        parts = [expand(stored[example], nodes, count) for expand, stored in self._edge_sets]
        edges = np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0] if parts else None
        return Sample(self._tokens[example], self._regions[self._images[example]], edges, self.right[example])


def load_shard(data: Data, lexicon: Lexicon, number: int, split: str) -> tuple[SampleTable, np.ndarray]:
    """Shard `number`, and which of its examples are in the split."""
    corpus, regions = data.corpus.shards[number], data.regions.shards[number]
    words, targets, boxes = corpus.read(Words), corpus.read(Targets), regions.read(Boxes)
    edge_sets = [(edges.settings["type"], edges.shards[number].read(Edges)) for edges in data.edge_sets]
    right = right_candidates(boxes, words, targets)
    table = SampleTable(lexicon, words, boxes, regions.read(Names), regions.read(Features), right, edge_sets)
    return table, targets.rows_of(split, corpus.facts["splits"])


def _regions(lexicon: Lexicon, boxes: Boxes, names: Names, features: Features) -> list[Regions]:
    offsets = boxes.boxes.offsets
    sizes = np.repeat(np.tile(boxes.image_sizes, 2), boxes.boxes.lengths, axis=0)
    tags = lexicon.look_up(names.names).take(names.name_ids.values)
    columns = (
        Ragged(boxes.boxes.values / sizes, offsets),
        Ragged(features.features, offsets),
        Ragged(tags.values, tags.offsets[offsets]),
        Ragged(tags.lengths, offsets),
    )
    return [Regions(*(column[image] for column in columns)) for image in range(len(boxes.boxes))]
