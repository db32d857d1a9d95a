"""What counts as a word: the unit that gets a vector and a node's edges, whatever the tokenizer."""

import re
import string
import unicodedata

# Only marks at which BERT splits too, so that tokenising word by word equals tokenising the sentence.
_MARKS = re.escape(string.punctuation + "\u2018\u2019\u201c\u201d\u2026\u2013\u2014")
_LETTERS = rf"[^\s{_MARKS}]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-']{_LETTERS})*|[{_MARKS}]")

# The strings that the authors look up for the nodes with no word. No word's key has capitals, so none collides.
MARKERS = "CLS", "SEP", "END"
# Whole words, their parts, and the run-together forms that players typed. Not "upright" or "leftovers".
_SIDE = re.compile(
    r"\b(top|bottom|upper|lower|far|front|back|mid)?(left|right)(?=(?:most|est|hand|side|ish)?\b)", re.IGNORECASE
)


def swap_sides(word: str) -> str:
    """The word as it would be said of the mirrored picture: "leftmost" gives "rightmost"."""
    return _SIDE.sub(lambda match: (match[1] or "") + ("right" if match[2].lower() == "left" else "left"), word)


def split_words(text: str) -> list[str]:
    """Words and single punctuation marks. "t-shirt" and "man's" are one word each."""
    return _WORD.findall(unicodedata.normalize("NFC", text))  # a Mac may write an accent apart from its letter


def simple_words(text: str) -> list[str]:
    """The runs of letters in a name or a compound: "t-shirt" gives "t" and "shirt"."""
    return re.findall(_LETTERS, text)


def vector_key(text: str) -> str:
    """The string whose vector stands for a word or a category name.

    Spacing out the punctuation also keeps sentence-transformers from taking a name for a picture's path or URL.
    """
    return " ".join(split_words(text.lower()))
