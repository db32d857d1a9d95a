"""Word pieces for every distinct word and name, so that no sentence is ever tokenised."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from tokenizers import Tokenizer

from ..pipeline.errors import listing
from ..pipeline.progress import log
from ..pipeline.ragged import Ragged
from ..pipeline.words import split_words


@dataclass(frozen=True)
class Lexicon:
    pieces: dict[str, list[int]]
    start: int
    """The id of [CLS]."""
    separator: int
    """The id of [SEP]."""
    max_pieces: int
    """The longest sentence that the model has positions for."""
    unknown: int | None = None
    """The id of [UNK]."""

    @classmethod
    def build(cls, tokenizer_json: str, strings: Iterable[str], max_pieces: int) -> "Lexicon":
        tokenizer = parsed(tokenizer_json)
        start, separator = tokenizer.encode("").ids
        # Split first, so that a name such as "[SEP]" stays text.
        pieces = {
            text: tokenizer.encode(split_words(text), is_pretokenized=True, add_special_tokens=False).ids
            for text in strings
        }
        return cls(pieces, start, separator, max_pieces, tokenizer.token_to_id("[UNK]"))

    def look_up(self, strings: Sequence[str]) -> Ragged:
        return Ragged.from_lists([self.pieces[text] for text in strings])

    def report_unknown(self, word_counts: Mapping[str, int]) -> None:
        """Such as those in a script that the encoder never saw."""
        if lost := [word for word in word_counts if self.unknown in self.pieces[word] or not self.pieces[word]]:
            count = sum(word_counts[word] for word in lost)
            shown = listing([word[:30] for word in lost], 5)
            log.info("Words that the encoder's tokenizer cannot spell: %s (%s).", f"{count:,}", shown)

    def used_ids(self) -> np.ndarray:
        return np.unique([self.start, self.separator, *(piece for row in self.pieces.values() for piece in row)])


@lru_cache(maxsize=2)
def parsed(tokenizer_json: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
