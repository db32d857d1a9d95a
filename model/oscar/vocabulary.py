"""Text to word pieces and back."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from ...pipeline.errors import UserError
from ...pipeline.words import split_words
from ..lexicon import parsed

CONTINUATION = "##"


class Vocabulary:
    def __init__(self, tokenizer_json: str) -> None:
        self._json = tokenizer_json  # it crosses to loader processes more cheaply than a tokenizer would
        self.start, self.separator = parsed(tokenizer_json).encode("").ids
        self.unknown, mask = map(parsed(tokenizer_json).token_to_id, ("[UNK]", "[MASK]"))
        if mask is None:
            raise UserError("The encoder's tokenizer has no [MASK], which OSCAR's tasks need. Give a standard BERT.")
        self.mask: int = mask
        self._known: dict[str, list[int]] = {}

    def of_words(self, words: Iterable[str]) -> list[int]:
        """Each distinct word is tokenised once."""
        pieces: list[int] = []
        for word in words:
            if word not in self._known:
                self._known[word] = (
                    parsed(self._json).encode([word], is_pretokenized=True, add_special_tokens=False).ids
                )
            pieces += self._known[word]
        return pieces

    def pieces(self, text: str) -> list[int]:
        return self.of_words(split_words(text))

    def text(self, ids: Sequence[int]) -> str:
        """With the punctuation put back against its words."""
        text = " ".join(parsed(self._json).id_to_token(piece) or "" for piece in ids).replace(f" {CONTINUATION}", "")
        text = re.sub(r" ' (?=(?:s|t|re|ve|ll|d|m)\b)", "'", re.sub(r"(?<=\w) - (?=\w)", "-", text))
        return re.sub(r" (?=[.,!?;:])", "", text)

    @cached_property
    def continuations(self) -> np.ndarray:
        """The ids of the pieces that carry on a word."""
        return np.array([n for piece, n in parsed(self._json).get_vocab().items() if piece.startswith(CONTINUATION)])
