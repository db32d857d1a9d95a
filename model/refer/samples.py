"""One example as the model sees it, and a loaded shard that hands them out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...pipeline.candidates import right_candidates
from ...pipeline.edge_types import View, edge_type
from ...pipeline.errors import UserError
from ...pipeline.ragged import Ragged, offsets_of
from ...pipeline.tables import Boxes, Edges, Features, Names, Targets, Words
from ...pipeline.vectors import count_strings
from ...pipeline.words import swap_sides
from ..data import Data
from ..lexicon import Lexicon
from .architecture import Architecture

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
        self._stored_node_counts = words.word_ids.lengths + right.lengths + NODES_BESIDE_WORDS_AND_REGIONS
        self._lexicon, self._words = lexicon, words
        self._as_written = self._tokenise(words.words)
        if (too_long := np.flatnonzero(~self._as_written.fits)).size:
            opening = " ".join(words.words[word] for word in words.word_ids[too_long[0]][:8])
            raise UserError(f'The sentence "{opening[:80]}..." has over {lexicon.max_pieces} word pieces. Shorten it.')

    def sample(self, example: int, mirror: bool = False) -> Sample:
        """`mirror` flips the boxes and swaps left and right, but only in a sentence that says one of them: any other
        may name a side in a way that is not recognised, such as in another language.
        """
        image, text = self._images[example], self._as_written
        regions = self._regions[image]
        if mirror := mirror and bool(self._mirrored.fits[example]):
            text, regions = self._mirrored, replace(regions, boxes=_flipped(regions.boxes))
        view = View(
            example, image, text.stored_nodes[example], self._stored_node_counts[example], len(regions.boxes), mirror
        )
        parts = [expand(stored, view) for expand, stored in self._edge_sets]
        edges = np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0] if parts else None
        return Sample(text.tokens[example], regions, edges, self.right[example])

    def pairs(self, example: int) -> int:
        return len(self._as_written.stored_nodes[example]) ** 2

    @cached_property
    def _mirrored(self) -> "_Text":
        words, word_ids = self._words.words, self._words.word_ids
        swapped = [swap_sides(word) for word in words]
        changes = np.array([old != new for old, new in zip(words, swapped, strict=True)], bool)[word_ids.values]
        text = self._tokenise(swapped)
        return replace(text, fits=text.fits & (np.diff(offsets_of(changes)[word_ids.offsets]) > 0))

    def _tokenise(self, words: list[str]) -> "_Text":
        lexicon, word_ids = self._lexicon, self._words.word_ids
        examples, word_counts = len(word_ids), word_ids.lengths
        pieces = lexicon.look_up(words).take(word_ids.values)  # a row for each word of each sentence
        sentence_offsets = pieces.offsets[word_ids.offsets]
        start, separator = (Ragged.constant(token, examples) for token in (lexicon.start, lexicon.separator))
        # Stored edges join whole words. Each piece takes its word's place; the other nodes follow in order.
        word_nodes = Ragged.counting(np.ones(examples, np.int64), word_counts).values
        piece_nodes = Ragged(np.repeat(word_nodes, pieces.lengths), sentence_offsets)
        later_nodes = Ragged.counting(word_counts + 1, self._stored_node_counts - word_counts - 1)
        return _Text(
            tokens=Ragged.side_by_side([start, Ragged(pieces.values, sentence_offsets), separator]),
            stored_nodes=Ragged.side_by_side([Ragged.constant(0, examples), piece_nodes, later_nodes]),
            fits=np.diff(sentence_offsets) <= lexicon.max_pieces,
        )


@dataclass(frozen=True)
class _Text:
    """A shard's sentences in word pieces."""

    tokens: Ragged
    stored_nodes: Ragged
    fits: np.ndarray
    """[E] whether each can be used."""


def _flipped(boxes: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]])


def lexicon_of(data: Data, tokenizer_json: str, architecture: Architecture, mirror: bool = False) -> Lexicon:
    words, names = count_strings(data.corpus, data.regions)
    strings = {*words, *names, *(map(swap_sides, words) if mirror else ())}
    lexicon = Lexicon.build(tokenizer_json, strings, architecture.max_pieces)
    lexicon.report_unknown(words)
    return lexicon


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
    tags = lexicon.look_up(names.names).take(names.name_ids.values)
    columns = (
        boxes.fractions(),
        Ragged(features.features, offsets),
        Ragged(tags.values, tags.offsets[offsets]),
        Ragged(tags.lengths, offsets),
    )
    return [Regions(*(column[image] for column in columns)) for image in range(len(boxes.boxes))]
