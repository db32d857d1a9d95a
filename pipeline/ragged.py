"""Rows of unequal length, held as flat values plus offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import ArrayLike


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """[R] lengths -> [R + 1] offsets, starting at 0."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each start and length, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def all_pairs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat positions (i, j) of every ordered pair within each row: [sum N²] twice, each row's block row-major."""
    partners = np.repeat(lengths, lengths)
    row_starts = np.repeat(offsets_of(lengths)[:-1], lengths)
    return np.repeat(np.arange(len(partners)), partners), ranges(row_starts, partners)


@dataclass(frozen=True, slots=True)
class Ragged:
    """Row r is `values[offsets[r] : offsets[r + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_arrays(cls, rows: Sequence[np.ndarray]) -> "Ragged":
        return cls(np.concatenate(rows), offsets_of([len(row) for row in rows]))

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), offsets_of([len(row) for row in rows]))

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> "Ragged":
        """A row of UTF-8 bytes per string."""
        encoded = [string.encode() for string in strings]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets_of([len(row) for row in encoded]))

    @classmethod
    def constant(cls, value: int, rows: int) -> "Ragged":
        """`rows` rows that each hold just `value`."""
        return cls(np.full(rows, value), np.arange(rows + 1))

    @classmethod
    def counting(cls, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """Row r counts up from `starts[r]`."""
        return cls(ranges(starts, lengths), offsets_of(lengths))

    @classmethod
    def side_by_side(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Row r is row r of every part, in order."""
        offsets = offsets_of(np.sum([part.lengths for part in parts], axis=0))
        values = np.empty(offsets[-1], np.result_type(*(part.values for part in parts)))
        cursor = offsets[:-1].copy()
        for part in parts:
            values[ranges(cursor, part.lengths)] = part.values
            cursor += part.lengths
        return cls(values, offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def rows(self) -> list[np.ndarray]:
        return [self.values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def take(self, rows: np.ndarray) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged(self.values[ranges(starts, lengths)], offsets_of(lengths))

    def look_up(self, table: np.ndarray) -> "Ragged":
        """Replace each value v by `table[v]`."""
        return Ragged(table[self.values], self.offsets)

    def to_strings(self) -> list[str]:
        data = self.values.tobytes()
        return [data[start:end].decode() for start, end in pairwise(self.offsets.tolist())]
