"""BLEU and CIDEr-D as coco-caption computes them, on arrays of hashed n-grams."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np

Sentence = Sequence[str]

ORDERS = 4
LENGTH_SPREAD = 6.0  # CIDEr-D's sigma, in words
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@lru_cache(maxsize=2**17)
def _word_key(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest())


def _joined(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return keys * _MIXER + numbers.astype(np.uint64)


def _find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `wanted` are among the sorted `keys`, and where."""
    places = np.searchsorted(keys, wanted)
    found = np.flatnonzero(places < len(keys))
    found = found[keys[places[found]] == wanted[found]]
    return found, places[found]


@dataclass(frozen=True)
class _Grams:
    """A row for each distinct n-gram of each sentence, in the order of `_joined(keys, sentences)`."""

    keys: np.ndarray
    sentences: np.ndarray
    orders: np.ndarray
    """n - 1."""
    counts: np.ndarray
    lengths: np.ndarray
    """[sentences] in words."""

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "_Grams":
        lengths = np.array([len(sentence) for sentence in sentences])
        words = np.fromiter(map(_word_key, chain.from_iterable(sentences)), np.uint64)
        owners, keys, parts = np.repeat(np.arange(len(lengths)), lengths), words, []
        for order in range(ORDERS):
            keys = _joined(keys[:-1], words[order:]) if order else keys
            starts = np.flatnonzero(owners[: len(keys)] == owners[order:])
            parts.append((keys[starts], owners[starts], np.full(len(starts), order)))
        keys, owners, orders = map(np.concatenate, zip(*parts, strict=True))
        _, firsts, counts = np.unique(_joined(keys, owners), return_index=True, return_counts=True)
        return cls(keys[firsts], owners[firsts], orders[firsts], counts, lengths)

    def sums(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[sentences, ORDERS] from a value for each of those rows."""
        cells = self.sentences[rows] * ORDERS + self.orders[rows]
        return np.bincount(cells, values, len(self.lengths) * ORDERS).reshape(-1, ORDERS)


class References:
    """What people wrote about each of some images."""

    def __init__(self, by_image: Sequence[Sequence[Sentence]]) -> None:
        self.counts = np.array([len(own) for own in by_image])
        self.images = np.repeat(np.arange(len(by_image)), self.counts)
        self.grams = _Grams.of([sentence for own in by_image for sentence in own])


class Comparison:
    """One candidate for each image, beside its references."""

    def __init__(self, candidates: Sequence[Sentence], references: References) -> None:
        self.own, self.references, theirs = _Grams.of(candidates), references, references.grams
        wanted = _joined(theirs.keys, references.images[theirs.sentences])
        self.their_rows, self.own_rows = _find(_joined(self.own.keys, self.own.sentences), wanted)

    def bleu(self) -> list[float]:
        """BLEU-1 to 4 of the whole set."""
        own, theirs, images = self.own, self.references.grams, self.references.images
        allowed = np.zeros_like(own.counts)
        np.maximum.at(allowed, self.own_rows, theirs.counts[self.their_rows])
        right, written = own.sums(np.minimum(own.counts, allowed)).sum(axis=0), own.sums(own.counts).sum(axis=0)
        by_closeness = np.lexsort((theirs.lengths, abs(theirs.lengths - own.lengths[images]), images))
        expected = theirs.lengths[by_closeness[np.cumsum(self.references.counts) - self.references.counts]].sum()
        brevity = math.exp(min(1 - expected / max(own.lengths.sum(), 1), 0))
        return (brevity * np.cumprod(right / written.clip(min=1)) ** (1 / np.arange(1, ORDERS + 1))).tolist()


class Cider:
    """CIDEr-D, with n-grams weighed by how few images of `corpus` have them."""

    def __init__(self, corpus: References) -> None:
        grams = corpus.grams
        _, once_per_image = np.unique(_joined(grams.keys, corpus.images[grams.sentences]), return_index=True)
        self._keys, images = np.unique(grams.keys[once_per_image], return_counts=True)
        self._log_images, self._log_all = np.log(images), math.log(len(corpus.counts))

    def scores(self, compared: Comparison) -> np.ndarray:
        """[images], from 0 to 10."""
        own, theirs, images = compared.own, compared.references.grams, compared.references.images
        own_weights, their_weights = self._weights(own), self._weights(theirs)
        shared = their_weights[compared.their_rows]
        products = theirs.sums(np.minimum(own_weights[compared.own_rows], shared) * shared, compared.their_rows)
        norms = np.sqrt(own.sums(own_weights**2)[images] * theirs.sums(their_weights**2))
        cosines = (products / np.where(norms > 0, norms, 1)).mean(axis=1)
        closeness = np.exp(-((own.lengths[images] - theirs.lengths) ** 2) / (2 * LENGTH_SPREAD**2))
        return 10 * np.bincount(images, cosines * closeness) / compared.references.counts

    def _weights(self, grams: _Grams) -> np.ndarray:
        rarity = np.full(len(grams.keys), self._log_all)
        known, places = _find(self._keys, grams.keys)
        rarity[known] -= self._log_images[places]
        return grams.counts * rarity
